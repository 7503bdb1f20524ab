"""Correcting streamed labels in the training step. A site's table is P(true class | declared label)."""

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.defense.labels.error_model import ErrorModel

_SYSTEMATIC = 0.12
"""A label may be changed to another class if at least this share of its samples are of that class."""
_INFORMATIVE = 0.2
_FEWEST = 8
_DOUBT = 1e-3
"""Added to the server half's chances, so that it cannot rule out the only class that a label can mean."""


def site_table(model: ErrorModel, site: int) -> Tensor | None:
    """None if the site's labels say nothing of the classes. Such a site is left to be a suspect."""
    counts = model.counts(site)
    rows = functional.normalize(counts[counts.sum(1) >= _FEWEST], p=1)
    if len(rows) < 2 or rows.amax(0).sum() - 1 < _INFORMATIVE * (len(rows) - 1):
        return None
    # Small counts are mostly luck. So all errors that do not clearly stand out are spread evenly.
    others = ~torch.eye(len(counts), dtype=torch.bool)
    even = counts.sum(1, keepdim=True) * others / (len(counts) - 1) * counts[others].sum() / counts.sum()
    usual = others & (counts < even + 3 * (even + 1).sqrt())
    counts = torch.where(usual, even * counts[usual].sum() / even[usual].sum().clamp_min(1e-9), counts)
    # The server half already knows how common each class is in the federation, so that is divided out.
    mix = model.posterior.sum(0)[:, None] + 1
    return functional.normalize((counts + torch.eye(len(counts))) / mix, p=1, dim=0)


def corrected_targets(logits: Tensor, table: Tensor, labels: Tensor) -> Tensor:
    """What to train on, by the server half and by the site's table: (samples, classes).

    A row is the posterior of the true class, without the part in which the label is wrong at random. Such a
    label says nothing, so the sample weighs less instead of teaching the model its own guess.
    """
    priors, declared = table[:, labels].T, functional.one_hot(labels, len(table)).bool()
    hinted = (priors >= _SYSTEMATIC) & ~declared
    # A model that was trained on a systematic error gives the wrong label nearly as much as the true class,
    # and the two would drift together. Squaring its odds favors the true class. Where no such error is
    # known, squaring would only entrench the model's own mistakes.
    chances = ((1 + hinted.any(1, keepdim=True)) * logits).softmax(1).nan_to_num(0) + _DOUBT
    return functional.normalize(chances * priors, p=1) * (hinted | declared)
