"""What the teachers and the student learn from."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from healsplit_flwr.types import Record


@dataclass(frozen=True)
class Examples:
    """Samples with the labels of the three tasks. `poisoned` comes from detection, never from the truth."""

    smashed: Tensor
    labels: Tensor
    poisoned: Tensor
    clients: Tensor
    tas: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Tensor) -> "Examples":
        return Examples(*(getattr(self, field.name)[rows] for field in fields(self)))

    def clean(self) -> Record:
        return Record(self.smashed, self.labels).take(self.poisoned == 0)

    def balanced_chances(self, classes: int) -> Tensor:
        """Weights that draw clean samples evenly by class, or the student would doubt the rare ones."""
        clean = self.poisoned == 0
        counts = torch.bincount(self.labels[clean], minlength=classes).clamp_min(1)
        chances = clean / counts[self.labels]
        return chances * (clean.sum() / chances.sum()) + self.poisoned

    @staticmethod
    def joined(parts: list["Examples"]) -> "Examples":
        return Examples(
            *(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(Examples))
        )


def decoys(examples: Examples, classes: int, rng: torch.Generator) -> Examples:
    """Spoil some clean samples, half by noise and half by label.

    A round's poison shows one kind of fault at most, and the student must refuse every kind.
    """
    clean = (examples.poisoned == 0).nonzero()[:, 0]
    picked = examples.take(clean[torch.randint(len(clean), (max(2, len(clean) // 4),), generator=rng)])
    half = len(picked) // 2
    smashed, labels = picked.smashed.clone(), picked.labels.clone()
    axes = (half, *[1] * (smashed.ndim - 1))
    noise = torch.randn(smashed[:half].shape, generator=rng) * (1 + 2 * torch.rand(axes, generator=rng))
    smashed[:half] = smashed[:half] * torch.randint(2, axes, generator=rng) + noise * picked.smashed.std()
    labels[half:] = (
        labels[half:] + torch.randint(1, classes, (len(labels) - half,), generator=rng)
    ) % classes
    return Examples(smashed, labels, torch.ones_like(labels), picked.clients, torch.zeros(len(labels)))
