"""A model's answers."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from healsplit_flwr.types import Samples

BATCH_SIZE = 128


def batches(data: Samples, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    for start in range(0, len(data), size):
        yield data.batch(torch.arange(start, min(start + size, len(data))))


@torch.no_grad()
def probabilities(
    model: nn.Module, data: Samples, *, transform: Callable[[Tensor], Tensor] | None = None
) -> np.ndarray:
    """(samples, classes) in float64, so that sure answers still differ. Without samples it is (0, 1)."""
    model.eval()
    logits = [
        model(transform(inputs) if transform else inputs).reshape(len(inputs), -1)  # A half may squeeze.
        for inputs, _ in batches(data, BATCH_SIZE)
    ]
    return torch.cat(logits).double().softmax(1).numpy() if logits else np.empty((0, 1))
