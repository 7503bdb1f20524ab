"""Perturbations optimized to raise the loss of the colluders' surrogate. The strength bounds each value."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from healsplit_flwr.attacks.base import Attack, AttackContext, require_floats
from healsplit_flwr.attacks.samples import spread
from healsplit_flwr.attacks.surrogate import surrogate
from healsplit_flwr.split.loss import task_loss
from healsplit_flwr.types import Task


def ascend(
    model: Callable[[Tensor], Tensor], batch: Tensor, labels: Tensor, *, steps: int, rate: float, bound: float
) -> Tensor:
    """Projected sign-gradient ascent on the loss. Returns the perturbation."""
    change = torch.zeros_like(batch, requires_grad=True)
    for _ in range(steps):
        loss = task_loss(model(batch.detach() + change), labels)
        (gradient,) = torch.autograd.grad(loss, change)
        change.data.add_(gradient.sign(), alpha=rate).clamp_(-bound, bound)
    return change.detach()


@dataclass(kw_only=True)
class _Optimized(Attack):
    steps: int = 100
    rate: float = 0.01

    def check(self, task: Task) -> None:
        if not isinstance(self.steps, int) or self.steps < 1 or not self.rate > 0:
            raise ValueError("steps must be a whole number and, like rate, above 0")

    def perturb(
        self, model: Callable[[Tensor], Tensor], batch: Tensor, labels: Tensor, unit: float
    ) -> Tensor:
        bound = self.strength * unit
        return batch + ascend(model, batch, labels, steps=self.steps, rate=self.rate * bound, bound=bound)


@dataclass(kw_only=True)
class OptimizedInputs(_Optimized):
    summary = "Data poisoning: perturbs the images to raise a surrogate model's loss"

    def check(self, task: Task) -> None:
        super().check(task)
        require_floats(task)

    def inputs(self, images: Tensor, labels: Tensor, context: AttackContext) -> tuple[Tensor, Tensor]:
        back = surrogate(context)
        front = copy.deepcopy(context.halves.client).eval().requires_grad_(False)
        return self.perturb(lambda batch: back(front(batch)), images, labels, 1.0), labels


@dataclass(kw_only=True)
class OptimizedSmashed(_Optimized):
    summary = "Perturbs the smashed data to raise a surrogate model's loss"

    def smashed(self, smashed: Tensor, labels: Tensor, context: AttackContext) -> tuple[Tensor, Tensor]:
        return self.perturb(surrogate(context), smashed, labels, float(spread(smashed))), labels
