"""What to train on in place of a client's labels, where its samples are held and never change."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.defense.labels.relabel import FLOOR

_MOSTLY_ONE_LABEL = 0.4
_FEWEST = 8
_NEGLIGIBLE = 0.02


@dataclass(frozen=True)
class SoftLabels:
    """One value for each doubted sample. A sample or a label that has changed since has none."""

    marks: Tensor
    """Sorted. Each stands for a key under a label."""
    kept: Tensor
    """The chance that the label is right."""
    suggested: Tensor
    support: Tensor
    """The chance that the suggestion is."""

    @classmethod
    def of(cls, keys: Tensor, labels: Tensor, posterior: Tensor) -> "SoftLabels | None":
        """As with a table, a few doubts change nothing: they must be common, in all or under one label."""
        kept = posterior.gather(1, labels[:, None])[:, 0]
        wrong = labels.bincount(1 - kept)
        spoiled = (wrong >= _FEWEST) & (wrong >= _MOSTLY_ONE_LABEL * labels.bincount())
        dirty = 1 - kept.mean() >= FLOOR
        rows = ((spoiled[labels] | dirty) & (kept < 1 - _NEGLIGIBLE)).nonzero()[:, 0]
        if not len(rows):
            return None
        rows = rows[_marks(keys, labels)[rows].argsort(stable=True)]
        support, suggested = posterior.scatter(1, labels[:, None], 0)[rows].max(1)
        return cls(_marks(keys, labels)[rows], kept[rows], suggested, support)

    def targets(self, keys: Tensor, labels: Tensor, classes: int) -> Tensor:
        """(samples, classes). A sample weighs little if neither its label nor the suggestion is likely."""
        marks = _marks(keys, labels)
        places = torch.searchsorted(self.marks, marks).clamp(max=len(self.marks) - 1)
        declared = functional.one_hot(labels, classes).float()
        advised = declared * self.kept[places, None]
        advised.scatter_add_(1, self.suggested[places, None], self.support[places, None])
        return torch.where((self.marks[places] == marks)[:, None], advised, declared)


def _marks(keys: Tensor, labels: Tensor) -> Tensor:
    return keys ^ (labels << 40)
