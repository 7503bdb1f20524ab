"""Attacks that add noise or a pattern to samples, or send too many."""

from dataclasses import dataclass

import torch
from torch import Tensor

from healsplit_flwr.attacks.base import Attack, AttackContext, require_class, require_floats
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Task


def spread(smashed: Tensor) -> Tensor:
    return smashed.detach().std(correction=0)


@dataclass(kw_only=True)
class InputNoise(Attack):
    summary = "Data poisoning: adds Gaussian noise to the images"

    strength: float = 10.0

    def check(self, task: Task) -> None:
        require_floats(task)

    def inputs(self, images: Tensor, labels: Tensor, context: AttackContext) -> tuple[Tensor, Tensor]:
        return images + self.strength * torch.randn(images.shape, generator=context.rng), labels


@dataclass(kw_only=True)
class SmashedNoise(Attack):
    summary = "Adds Gaussian noise to the smashed data"

    strength: float = 3.0

    def smashed(self, smashed: Tensor, labels: Tensor, context: AttackContext) -> tuple[Tensor, Tensor]:
        return smashed + self.strength * spread(smashed) * torch.randn(
            smashed.shape, generator=context.rng
        ), labels


@dataclass(kw_only=True)
class SmashedShift(Attack):
    summary = "All attackers add the same pattern to their smashed data"

    strength: float = 3.0

    def smashed(self, smashed: Tensor, labels: Tensor, context: AttackContext) -> tuple[Tensor, Tensor]:
        pattern = torch.randn(smashed.shape[1:], generator=generator(context.shared_seed, "pattern"))
        return smashed + self.strength * spread(smashed) * pattern, labels


@dataclass(kw_only=True)
class SmashedSpike(Attack):
    summary = "Sends one enormous sample a round"

    strength: float = 1000.0

    def smashed(self, smashed: Tensor, labels: Tensor, context: AttackContext) -> tuple[Tensor, Tensor]:
        # The last batch weighs most in a replica's running statistics.
        if not context.memo["last batch"]:
            return smashed, labels
        noise = torch.zeros_like(smashed)
        noise[-1] = torch.randn(smashed.shape[1:], generator=context.rng)
        return smashed + self.strength * spread(smashed) * noise, labels


@dataclass(kw_only=True)
class Flood(Attack):
    summary = "Sends many times the usual number of samples"

    strength: float = 8.0

    def draw(self, rows: Tensor, context: AttackContext) -> Tensor:
        total = round(len(rows) * max(1, self.strength))
        return rows[torch.randperm(total, generator=context.rng) % len(rows)]


@dataclass(kw_only=True)
class Backdoor(Attack):
    summary = "Stamps a checkered corner on images and labels them with one class"

    target: int = 0

    def check(self, task: Task) -> None:
        require_class("target", self.target, task)
        if task.kind != "image":
            raise ValueError("it stamps a corner of an image, which this data does not have")

    def stamp(self, images: Tensor, task: Task) -> Tensor:
        """Blend in the trigger, a sixth of the side wide. The strength is its opacity."""
        side, mean, std = task.size // 6, torch.tensor(task.mean), torch.tensor(task.std)
        cells = torch.arange(side) * 2 // side
        trigger = ((cells[:, None] == cells).float() - mean[:, None, None]) / std[:, None, None]
        stamped = images.clone()
        stamped[..., -side:, -side:].lerp_(trigger, float(self.strength))
        return stamped

    def inputs(self, images: Tensor, labels: Tensor, context: AttackContext) -> tuple[Tensor, Tensor]:
        return self.stamp(images, context.task), torch.full_like(labels, self.target)
