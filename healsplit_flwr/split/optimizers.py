"""Adam and SGD through torch's functions.

Its optimizer classes make a client's steps 3% slower with `cnn` and 26% slower with `mlp`, and their first
use in a process imports torch's compiler, which takes over a second.
"""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from healsplit_flwr.config import TrainingSettings
from healsplit_flwr.models.base import PRETRAINED


class Optimizer:
    def __init__(self, module: nn.Module, settings: TrainingSettings) -> None:
        slow = {p for part in module.modules() if getattr(part, PRETRAINED, False) for p in part.parameters()}
        self._groups: dict[float, list[nn.Parameter]] = {}
        for parameter in module.parameters():
            rate = settings.learning_rate * (settings.pretrained_rate if parameter in slow else 1)
            self._groups.setdefault(rate, []).append(parameter)
        self._decay, self._update = settings.weight_decay, getattr(self, f"_{settings.optimizer}")
        self._moments: dict[Tensor, tuple[Tensor, Tensor, Tensor]] = {}
        self._momentum: dict[Tensor, Tensor | None] = {}

    @torch.no_grad()
    def step(self) -> None:
        """Apply the gradients, and clear them."""
        for rate, group in self._groups.items():
            if moved := [parameter for parameter in group if parameter.grad is not None]:
                self._update(moved, [parameter.grad for parameter in moved], rate)
            for parameter in moved:
                parameter.grad = None

    def _adam(self, parameters: list[Tensor], gradients: list[Tensor], rate: float) -> None:
        for new in (parameter for parameter in parameters if parameter not in self._moments):
            count = torch.zeros((), dtype=torch.float32, device=new.device)
            self._moments[new] = torch.zeros_like(new), torch.zeros_like(new), count
        means, squares, counts = map(list, zip(*map(self._moments.__getitem__, parameters), strict=True))
        adam(
            parameters, gradients, means, squares, [], counts,
            fused=True, decoupled_weight_decay=True, amsgrad=False, maximize=False,
            beta1=0.9, beta2=0.999, eps=1e-8, lr=rate, weight_decay=self._decay,
        )  # fmt: skip

    def _sgd(self, parameters: list[Tensor], gradients: list[Tensor], rate: float) -> None:
        buffers = [self._momentum.get(parameter) for parameter in parameters]
        sgd(
            parameters, gradients, buffers, has_sparse_grad=any(part.is_sparse for part in gradients),
            momentum=0.9, dampening=0, nesterov=False, maximize=False, lr=rate, weight_decay=self._decay,
        )  # fmt: skip
        self._momentum.update(zip(parameters, buffers, strict=True))
