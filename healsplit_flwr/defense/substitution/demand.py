"""Which classes get substitutes. A flagged label plays no part, because the attacker chose it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from healsplit_flwr.models.base import evaluating
from healsplit_flwr.support.compute import in_parallel
from healsplit_flwr.types import Record

FEWEST_EXAMPLES = 3
_TESTED = 480
_BATCH = 120
_LEAST_ERROR = 0.02
"""Keeps some demand for a class that the model has mastered."""


Demand = Callable[[Tensor, nn.Module, Record], Tensor]
"""Each class's weight, from its count in the trusted records, the server half and some trusted samples."""


def by_class_mix(counts: Tensor, server_half: nn.Module, clean: Record) -> Tensor:
    """Any other draw would shift the model's probabilities away from the data's own class mix."""
    return counts.float()


def by_scarcity(counts: Tensor, server_half: nn.Module, clean: Record) -> Tensor:
    """For the paper's variant: how scarce a class is, times how badly the server half knows it."""
    scarcity = counts.max() - counts + 0.3 * counts.float().mean()
    return scarcity * (class_errors(server_half, clean, len(counts)) + _LEAST_ERROR)


def class_errors(server_half: nn.Module, clean: Record, classes: int) -> Tensor:
    """The mean probability that the server half gives to wrong labels, on a few samples of each class."""
    each = max(FEWEST_EXAMPLES, _TESTED // classes)
    rows = torch.cat([(clean.labels == label).nonzero()[:each, 0] for label in range(classes)])

    @torch.no_grad()
    def wrong(batch: Tensor) -> Tensor:
        chances = server_half(clean.smashed[batch]).reshape(len(batch), -1).softmax(1).nan_to_num(0)
        return 1 - chances.gather(1, clean.labels[batch, None])[:, 0]

    with evaluating(server_half):
        errors = torch.cat(in_parallel(wrong, rows.split(_BATCH)))
    labels = clean.labels[rows]
    return labels.bincount(errors, classes) / labels.bincount(minlength=classes).clamp_min(1)
