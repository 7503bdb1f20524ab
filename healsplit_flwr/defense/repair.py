"""Healing inside the training step, so that the gradient that goes back heals the client half too."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor, nn

from healsplit_flwr.defense.labels.soft_labels import SoftLabels
from healsplit_flwr.defense.labels.tables import corrected_targets
from healsplit_flwr.defense.screening.corruption import Screen, loud


@dataclass(frozen=True)
class Repairs:
    """What the step made of some samples, one value each."""

    kept: Tensor
    """False for a corrupt sample, which the replica never saw."""
    labels: Tensor
    doubted: Tensor
    """True where the label is probably wrong and the right one unknown, so that the sample weighed little."""

    @staticmethod
    def none(labels: Tensor) -> "Repairs":
        nothing = torch.zeros(len(labels), dtype=torch.bool)
        return Repairs(~nothing, labels, nothing)

    @staticmethod
    def joined(parts: Sequence["Repairs"]) -> "Repairs":
        return Repairs(
            *(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(Repairs))
        )


@dataclass(frozen=True)
class Repairer:
    """One client's treatment for one round, from what earlier rounds showed. Any thread may call it."""

    server_half: nn.Module
    """The round's starting weights, in eval mode. Unlike the replica, the client cannot move them."""
    table: Tensor | None = None
    screen: Screen | None = None
    screened: bool = False
    """Whether the client sent corrupt samples last time. If not, only those with huge values are screened."""
    soft_labels: SoftLabels | None = None
    classes: int = 0

    @torch.no_grad()
    def __call__(self, smashed: Tensor, labels: Tensor, keys: Tensor | None = None) -> tuple[Repairs, Tensor]:
        """Also return the targets to train on: the labels, or their shares (samples, classes)."""
        corrupt = loud(smashed)
        if self.screen and (self.screened or corrupt.any()):
            corrupt = self.screen.corrupt(smashed) & (corrupt | self.screened)
        if self.soft_labels and keys is not None:
            targets = self.soft_labels.targets(keys, labels, self.classes)
        elif self.table is not None:
            logits = self.server_half(smashed.clone()).reshape(len(labels), -1)
            targets = corrected_targets(logits, self.table, labels)
        else:
            return replace(Repairs.none(labels), kept=~corrupt), labels
        doubted = targets.sum(1) < 0.5
        return Repairs(~corrupt, torch.where(corrupt | doubted, labels, targets.argmax(1)), doubted), targets
