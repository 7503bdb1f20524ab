"""Counting a model's answers."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from healsplit_flwr.types import Samples

BATCH_SIZE = 128


def batches(data: Samples, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    for start in range(0, len(data), size):
        yield data.batch(torch.arange(start, min(start + size, len(data))))


@torch.no_grad()
def answers(
    model: nn.Module, data: Samples, *, transform: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """The class that the model gives each sample."""
    model.eval()
    parts = [torch.empty(0, dtype=torch.int64)]
    for inputs, _ in batches(data, BATCH_SIZE):  # A model may squeeze a batch of one.
        parts.append(model(transform(inputs) if transform else inputs).reshape(len(inputs), -1).argmax(1))
    return torch.cat(parts)
