"""What an attack can change, and what it knows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor

from healsplit_flwr.config import ClientSettings, DefenseSettings
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.defense.sums import Request
from healsplit_flwr.models import Halves
from healsplit_flwr.types import Samples, Task, Weights


@dataclass(frozen=True)
class AttackContext:
    """What one attacker knows in one round."""

    round: int
    task: Task
    settings: ClientSettings
    defense: DefenseSettings
    halves: Halves
    """The client half as it is being trained. The server half has the right layers and random weights."""
    start: Weights
    """The client half as it was received."""
    data: Samples
    """The clean samples of all colluders."""
    rng: torch.Generator
    shared_seed: int
    """The same for all colluders, in all rounds."""
    memo: dict[str, Any] = field(default_factory=dict)
    """Kept for the length of the round."""


@dataclass(frozen=True)
class Overview:
    """What an omniscient attacker knows once all have trained. Updates are flat client-half parameters."""

    honest: Tensor
    """(honest clients, parameters)"""
    attackers: int
    defense: DefenseSettings
    loss_gradient: Callable[[Tensor], Tensor]
    """The gradient of the global model's loss on the colluders' samples, after an update is applied."""


@dataclass(kw_only=True)
class Attack:
    """Override the hooks that you need. A batch hook changes every row; `share` decides which rows count."""

    summary: ClassVar[str] = ""

    strength: float = 1.0
    share: float = 1.0
    start: int = 1

    def check(self, task: Task) -> None:
        """Raise ValueError if the options do not fit the task."""

    def draw(self, rows: Tensor, context: AttackContext) -> Tensor:
        """Choose the rows of the local data for one epoch."""
        return rows

    def inputs(self, images: Tensor, labels: Tensor, context: AttackContext) -> tuple[Tensor, Tensor]:
        """Change a batch of normalized images before the client half sees it."""
        return images, labels

    def smashed(self, smashed: Tensor, labels: Tensor, context: AttackContext) -> tuple[Tensor, Tensor]:
        """Change a batch before it is sent."""
        return smashed, labels

    def update(self, update: Tensor, context: AttackContext) -> Tensor:
        """Change the flat update of the client half's parameters before it is returned."""
        return update

    def sums(
        self, released: dict[str, Tensor], request: Request, context: AttackContext
    ) -> dict[str, Tensor]:
        """Change the noised sums before they are sent, under `release = "sums"`."""
        return released

    def collude(self, overview: Overview) -> Tensor | None:
        """Return the update that all attackers submit after seeing the honest ones. Simulation only."""
        return None

    @property
    def omniscient(self) -> bool:
        return type(self).collude is not Attack.collude


def require_class(option: str, label: object, task: Task) -> None:
    if not isinstance(label, int) or not 0 <= label < len(task.classes):
        raise ValueError(f"{option} must be a class number from 0 to {len(task.classes) - 1}, not {label!r}")


def require_floats(task: Task) -> None:
    kind = kind_of(task)
    if not kind.prepare(kind.example(1)).is_floating_point():
        raise ValueError(f"it adds to a sample's values, which has no meaning for {kind.description}")
