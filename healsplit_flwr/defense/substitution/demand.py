"""Which classes get substitutes. A flagged label plays no part, because the attacker chose it."""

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


def demand(counts: Tensor, errors: Tensor) -> Tensor:
    """How much each class is needed: how scarce it is in the trusted records, times how badly it is known."""
    scarcity = counts.max() - counts + 0.3 * counts.float().mean()
    return scarcity * (errors + _LEAST_ERROR)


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
