"""Where the GAN works: residuals around the class means, in their leading principal directions."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.support.seeds import seeded
from healsplit_flwr.types import Record

RANK = 64


@dataclass(frozen=True)
class Subspace:
    """Maps smashed data to whitened codes (samples, rank) and back."""

    shape: tuple[int, ...]
    means: Tensor
    """(classes, width)"""
    axes: Tensor
    """(width, rank), orthonormal where the data has that many directions."""
    scales: Tensor
    turn: Tensor
    """(rank, rank): a rotation that keeps the codes' meaning from round to round."""

    @classmethod
    def fit(cls, clean: Record, classes: int, *, like: Tensor | None, seed: int) -> "Subspace":
        """Fit this round's samples. `like` is the `frame` that the generator was trained in."""
        flat = clean.smashed.flatten(1)
        counts = torch.bincount(clean.labels, minlength=classes).clamp_min(1)
        means = torch.zeros(classes, flat.shape[1]).index_add_(0, clean.labels, flat) / counts[:, None]
        rank = min(RANK, flat.shape[1])
        found = min(rank, len(flat))
        with seeded(seed, "subspace"):
            _, values, axes = torch.svd_lowrank(flat - means[clean.labels], q=found)
        axes = functional.pad(axes, (0, rank - found))
        scales = functional.pad(values, (0, rank - found)) / len(flat) ** 0.5
        turn = torch.eye(rank)
        if like is not None:
            left, _, right = torch.linalg.svd((axes * scales).T @ like)
            turn = left @ right
        return cls(tuple(clean.smashed.shape[1:]), means, axes, scales, turn)

    @property
    def frame(self) -> Tensor:
        """(width, rank): what one unit of each code adds to a sample."""
        return (self.axes * self.scales) @ self.turn

    def encode(self, record: Record) -> Tensor:
        residuals = record.smashed.flatten(1) - self.means[record.labels]
        return (residuals @ self.axes / self.scales.clamp_min(1e-4 * self.scales[0] + 1e-12)) @ self.turn

    def decode(self, codes: Tensor, labels: Tensor) -> Tensor:
        return (self.means[labels] + codes @ self.frame.T).view(-1, *self.shape)
