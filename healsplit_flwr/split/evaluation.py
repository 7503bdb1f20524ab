"""Counting a model's answers."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from healsplit_flwr.types import Samples


def batches(data: Samples, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    for start in range(0, len(data), size):
        yield data.batch(torch.arange(start, min(start + size, len(data))))


def count_answers(logits: Tensor, labels: Tensor) -> Tensor:
    """The confusion matrix of one batch: (true class, predicted class)."""
    logits = logits.reshape(len(labels), -1)  # A model may squeeze a batch of one.
    classes = logits.shape[1]
    return torch.bincount(labels * classes + logits.argmax(1), minlength=classes**2).view(classes, classes)


@torch.no_grad()
def confusion_matrix(
    model: nn.Module, data: Samples, classes: int, *, transform: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    model.eval()
    counts = torch.zeros(classes, classes, dtype=torch.int64)
    for images, labels in batches(data, 128):
        counts += count_answers(model(transform(images) if transform else images), labels)
    return counts
