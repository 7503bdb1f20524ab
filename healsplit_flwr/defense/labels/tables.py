"""How each client's labels go wrong. Tensors are (samples, classes), and a table is (true, declared)."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor
from torch.nn import functional

_LEAST_COUNTED, _MOST_COUNTED = 0.5, 0.9
"""The surer part of each class's votes. The rest would enter the heads' own errors into the tables, and the
cleaner the labels are, the more those would matter."""
_SHARED = 10
"""A client's table starts from this many samples of each class that go wrong as everybody's do."""
_GROWTH = 2
_LEAD = 0.05


@dataclass(frozen=True)
class Errors:
    """What the tables say of each sample, for each class that it may truly have."""

    likelihood: Tensor
    """Of its declared label."""
    right: Tensor
    """The chance that its client labels that class rightly."""
    mix: Tensor
    """How much more common the class is at its client than everywhere."""
    leads: Tensor
    """A mask of the classes that its client often gives its label."""
    pattern: Tensor
    """(classes, classes): where everybody's wrong labels fall."""
    rate: float
    """Everybody's share of wrong labels among the surest votes."""

    def take(self, rows: Tensor) -> "Errors":
        return replace(self, **{field.name: getattr(self, field.name)[rows] for field in fields(self)[:4]})


def count_errors(declared: Tensor, sites: Sequence[Tensor], belief: Tensor, standing: Tensor) -> Errors:
    """Each client's table is shrunk towards the shared one, at that client's own rate of errors."""
    surest, others = standing < _LEAST_COUNTED, ~torch.eye(belief.shape[1], dtype=torch.bool)
    rate = float(1 - belief.gather(1, declared[:, None])[surest].sum() / belief[surest].sum().clamp_min(1e-9))
    less = belief * (~surest & (standing < min(_MOST_COUNTED, _LEAST_COUNTED + 1.25 * rate)))[:, None]
    first, second = (_count(part, declared) * others for part in (belief * surest[:, None], less))
    # An error that the surest votes never show is the heads' own.
    scattered = (first.sum(1) - first.amax(1)).mean() / len(first)
    credit = (_GROWTH * (first + scattered) / second.clamp_min(1e-9)).clamp(max=1).fill_diagonal_(1)
    sure = belief * surest[:, None] + less * credit[:, declared].T

    shared = _count(sure, declared)
    wrong = (shared + 1 / len(shared)) * others
    pattern, rates = functional.normalize(wrong, p=1), wrong.sum(1) / (shared.sum(1) + 1)
    usual = functional.normalize(belief.sum(0) + 1, p=1, dim=0)
    likelihood, right, mix = (torch.empty_like(belief) for _ in range(3))
    leads = torch.empty_like(belief, dtype=torch.bool)
    for rows in sites:
        counts, labels, sizes = _count(sure[rows], declared[rows]), declared[rows], belief[rows].sum(0)
        own = (rates * ((counts * others).sum() + 0.5) / (counts.sum(1) @ rates + 0.5)).clamp(max=0.98)
        table = functional.normalize(counts + _SHARED * (pattern * own[:, None] + (1 - own).diag()), p=1)
        likelihood[rows], right[rows] = table[:, labels].T.clamp_min(1e-9), table.diagonal()
        mix[rows] = functional.normalize(sizes + 2 * _SHARED * usual, p=1, dim=0) / usual
        leads[rows] = (functional.normalize(table * sizes[:, None], p=1, dim=0) > _LEAD)[:, labels].T
    return Errors(likelihood, right, mix, leads, pattern, rate)


def _count(belief: Tensor, declared: Tensor) -> Tensor:
    return belief.new_zeros(belief.shape[1], belief.shape[1]).index_add_(1, declared, belief.T)
