"""What to train on in place of a client's labels, where its samples are held and never change."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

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
    def of(cls, keys: Tensor, labels: Tensor, opinions: Tensor) -> "SoftLabels | None":
        """From a site's part of `Opinions`."""
        marks = _marks(keys, labels)
        rows = (opinions[:, 0] < 1 - _NEGLIGIBLE).nonzero()[:, 0]
        rows = rows[marks[rows].argsort(stable=True)]
        kept, suggested, support, _ = opinions[rows].T
        return cls(marks[rows], kept, suggested.long(), support) if len(rows) else None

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
