"""Attacks on the client half's parameters. A replica is on the main server, out of a client's reach."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.aggregation.weights import median
from healsplit_flwr.attacks.base import Attack, AttackContext, Overview

_ASCENT_STEPS = 5


@dataclass(kw_only=True)
class WeightNoise(Attack):
    summary = "Adds Gaussian noise to the client half"

    def update(self, update: Tensor, context: AttackContext) -> Tensor:
        return update + self.strength * torch.randn(update.shape, generator=context.rng)


@dataclass(kw_only=True)
class SignFlip(Attack):
    summary = "Reverses its own update"

    def update(self, update: Tensor, context: AttackContext) -> Tensor:
        return -self.strength * update


@dataclass(kw_only=True)
class Alie(Attack):
    """Baruch, Baruch and Goldberg 2019."""

    summary = "A Little Is Enough: the honest mean, a few deviations off in every coordinate"

    strength: float = 1.5

    def collude(self, overview: Overview) -> Tensor:
        return overview.honest.mean(0) - self.strength * overview.honest.std(0, correction=0)


@dataclass(kw_only=True)
class Ipm(Attack):
    """Xie, Koyejo and Gupta 2019."""

    summary = "Inner Product Manipulation: the honest mean, reversed"

    strength: float = 2.0

    def collude(self, overview: Overview) -> Tensor:
        return -self.strength * overview.honest.mean(0)


@dataclass(kw_only=True)
class MinMax(Attack):
    """Shejwalkar and Houmansadr 2021, with their direction of standard deviations."""

    summary = "As far from the honest mean as honest updates are from each other"

    def collude(self, overview: Overview) -> Tensor:
        honest = overview.honest.double()
        mean, direction = honest.mean(0), -functional.normalize(honest.std(0, correction=0), dim=0)
        offsets, diameter = honest - mean, torch.cdist(honest, honest).max()
        along = offsets @ direction
        # The step at which the distance to each honest update reaches the diameter solves a quadratic.
        steps = along + (along**2 - offsets.square().sum(1) + diameter**2).clamp_min(0).sqrt()
        return (mean + self.strength * steps.min() * direction).float()


@dataclass(kw_only=True)
class Ascent(Attack):
    """The strength is its distance from the median, as a part of the distance at which the guard rejects."""

    summary = "Climbs the loss gradient to just inside HealSplit's guard"

    strength: float = 0.95

    def collude(self, overview: Overview) -> Tensor:
        honest = overview.honest
        update = center = median(honest)
        direction = torch.zeros_like(center)
        for _ in range(_ASCENT_STEPS):
            direction = functional.normalize(
                direction + functional.normalize(overview.loss_gradient(update), dim=0), dim=0
            )
            # The attackers' own updates move the guard's center and radius, so both are measured again.
            for _ in range(_ASCENT_STEPS):
                everyone = torch.cat([honest, update.expand(overview.attackers, -1)])
                center = median(everyone)
                radius = overview.defense.reject_factor * median((everyone - center).norm(dim=1))
                update = center + self.strength * radius * direction
        return update
