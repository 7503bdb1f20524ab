"""A small dense network, for tables and other flat inputs."""

import math

from torch import nn

from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.base import Architecture, Pair
from healsplit_flwr.types import Task

_WIDTH = 64


def _build(task: Task, cut: str, bottleneck: int) -> Pair:
    if not (example := kind_of(task).probe(1)).is_floating_point():
        raise HealSplitError(f"mlp takes floats, not {kind_of(task).description}. Choose another model.")
    client = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(example.shape), _WIDTH), nn.ReLU())
    return client, nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, len(task.classes)))


MLP = Architecture("Three dense layers, for any flat input", ("dense1",), _build, convolves=False)
