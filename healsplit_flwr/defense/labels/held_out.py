"""Judging labels that the heads never saw. They may have been checked with more care than the others."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.defense.labels.error_model import ErrorModel, fit_errors
from healsplit_flwr.types import Record

_CLEAR = 3
"""In standard errors."""


class HeldOut(NamedTuple):
    record: Record
    validation: int
    """So many of its samples come first, and the others are for testing."""


def judge_held_out(model: ErrorModel, votes: Tensor, labels: Tensor, sites: Tensor, tested: Tensor) -> Tensor:
    """Return their posterior. `tested` marks the test samples, and the others are for validation."""
    posterior = model.judge(votes, labels, sites)
    for rows in (part.nonzero()[:, 0] for part in (tested, ~tested) if part.any()):
        if (cleaner := _agree_better(model, votes[rows], labels[rows], sites[rows])[sites[rows]]).any():
            # The training samples' error rate says nothing of these, so they need evidence of their own.
            own = fit_errors(votes[rows], labels[rows], sites[rows], model.site_count)
            declared = functional.one_hot(labels[rows], votes.shape[1]).float()
            posterior[rows[cleaner]] = (own.recalibrate().posterior if own.judgeable else declared)[cleaner]
    return posterior


def _agree_better(model: ErrorModel, votes: Tensor, labels: Tensor, sites: Tensor) -> Tensor:
    """(sites,): whether these labels match the votes clearly more often than the training labels do."""

    def tally(votes: Tensor, labels: Tensor, sites: Tensor) -> tuple[Tensor, Tensor]:
        hits = (votes.argmax(1) == labels).float()
        counts = torch.stack(
            [sites.bincount(each, model.site_count) for each in (hits, torch.ones_like(hits))]
        )
        hit, size = torch.cat([counts, counts.sum(1, keepdim=True)], 1)
        share = (hit + 1) / (size + 2)
        return share, share * (1 - share) / (size + 1)

    (before, first), (now, second) = (
        tally(model.votes, model.labels, model.sites),
        tally(votes, labels, sites),
    )
    clear = now - before > _CLEAR * (first + second).sqrt()
    return clear[:-1] | clear[-1]
