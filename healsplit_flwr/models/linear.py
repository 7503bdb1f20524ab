"""One linear layer on a table's encoded row. It is the model that noised sums can solve."""

import math

import torch
from torch import Tensor, nn

from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.base import Architecture, Pair
from healsplit_flwr.types import Task

_BOUND = 3.0


class _Bounded(nn.Module):
    """A column whose scale is known only roughly must not outweigh the others. Nothing here trains."""

    def __init__(self) -> None:
        super().__init__()
        self.bound = nn.Parameter(torch.tensor(_BOUND), requires_grad=False)

    def forward(self, rows: Tensor) -> Tensor:
        return rows.flatten(1).clamp(-self.bound, self.bound)


def _build(task: Task, cut: str, bottleneck: int) -> Pair:
    if task.kind != "table":
        raise HealSplitError(f"linear takes a table, not {kind_of(task).description}. Choose another model.")
    return _Bounded(), nn.Sequential(nn.Linear(math.prod(kind_of(task).probe(1).shape), len(task.classes)))


LINEAR = Architecture("One linear layer; for tables under release = sums", ("row",), _build, convolves=False)
