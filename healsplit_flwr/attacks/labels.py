"""Label poisoning. The strength is the chance that a chosen label is changed in a round."""

from dataclasses import dataclass

import torch
from torch import Tensor

from healsplit_flwr.attacks.base import Attack, AttackContext, require_class
from healsplit_flwr.support.seeds import derive_seed
from healsplit_flwr.types import Task


@dataclass(kw_only=True)
class _Relabel(Attack):
    def relabel(self, labels: Tensor, context: AttackContext) -> Tensor:
        raise NotImplementedError

    def inputs(self, images: Tensor, labels: Tensor, context: AttackContext) -> tuple[Tensor, Tensor]:
        changed = torch.rand(len(labels), generator=context.rng) < self.strength
        return images, torch.where(changed, self.relabel(labels, context), labels)


@dataclass(kw_only=True)
class LabelShift(_Relabel):
    summary = "Gives each sample the next class's label"

    shift: int = 1

    def check(self, task: Task) -> None:
        if not isinstance(self.shift, int) or self.shift % len(task.classes) == 0:
            raise ValueError(f"shift must be a whole number that changes the label, not {self.shift!r}")

    def relabel(self, labels: Tensor, context: AttackContext) -> Tensor:
        return (labels + self.shift) % len(context.task.classes)


@dataclass(kw_only=True)
class ConstantLabel(_Relabel):
    summary = "Gives every sample the same label"

    target: int = 0

    def check(self, task: Task) -> None:
        require_class("target", self.target, task)

    def relabel(self, labels: Tensor, context: AttackContext) -> Tensor:
        return torch.full_like(labels, self.target)


@dataclass(kw_only=True)
class TargetedFlip(_Relabel):
    summary = "Labels one class as another and leaves the rest alone"

    source: int = 0
    target: int = 1

    def check(self, task: Task) -> None:
        require_class("source", self.source, task)
        require_class("target", self.target, task)

    def relabel(self, labels: Tensor, context: AttackContext) -> Tensor:
        return labels.masked_fill(labels == self.source, self.target)


@dataclass(kw_only=True)
class RandomLabel(_Relabel):
    summary = "Gives each sample a wrong label at random, the same in every round"

    def relabel(self, labels: Tensor, context: AttackContext) -> Tensor:
        classes = len(context.task.classes)
        shifts = [
            1 + derive_seed(context.shared_seed, row) % (classes - 1) for row in context.memo["rows"].tolist()
        ]
        return (labels + torch.tensor(shifts)) % classes
