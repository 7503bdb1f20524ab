"""Attacks on the noised sums. For sums with wrong labels, the label attacks serve as they are."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.attacks.base import Attack, AttackContext
from healsplit_flwr.defense.sums import Request

Sums = dict[str, Tensor]


@dataclass(kw_only=True)
class NoisySums(Attack):
    summary = "Adds far more noise to its sums than it declared"

    strength: float = 5.0

    def sums(self, released: Sums, request: Request, context: AttackContext) -> Sums:
        def noised(value: Tensor) -> Tensor:
            deviation = self.strength * value.square().mean().sqrt()
            return value + deviation * torch.randn(value.shape, generator=context.rng)

        # Honest counts keep the rest possible for as long as can be.
        return {name: value if name == "counts" else noised(value) for name, value in released.items()}


@dataclass(kw_only=True)
class HugeSums(Attack):
    summary = "Claims far more samples than it has, and reverses their gradient"

    strength: float = 100.0

    def sums(self, released: Sums, request: Request, context: AttackContext) -> Sums:
        signs = {name: -1 if name == "gradient" else 1 for name in released}
        return {name: signs[name] * self.strength * value for name, value in released.items()}


@dataclass(kw_only=True)
class ImpossibleSums(Attack):
    summary = "Sends sums that are longer than its samples could make them"

    strength: float = 100.0

    def sums(self, released: Sums, request: Request, context: AttackContext) -> Sums:
        return {name: value * (1 if name == "counts" else -self.strength) for name, value in released.items()}


@dataclass(kw_only=True)
class ColludingSums(Attack):
    """All else is honest, and the gradient is as long as the honest one with its noise."""

    summary = "All attackers pull the head towards giving each class the next one's label"

    def sums(self, released: Sums, request: Request, context: AttackContext) -> Sums:
        if "gradient" not in released:
            return released
        weight, honest = request.tensors["weight"], released["gradient"]
        pull = functional.pad(weight.roll(1, 0) - weight, (0, 1)).to(honest.dtype)
        return released | {"gradient": self.strength * honest.norm() * pull / pull.norm().clamp_min(1e-30)}
