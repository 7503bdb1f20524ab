"""One half of the model, with its optimizer, for the length of one round."""

from contextlib import AbstractContextManager
from functools import partial

import torch
from torch import Tensor, nn

from healsplit_flwr.config import TrainingSettings
from healsplit_flwr.models.base import FROZEN, Fading
from healsplit_flwr.split.loss import task_loss
from healsplit_flwr.split.optimizers import Optimizer
from healsplit_flwr.support.compute import find_device, place
from healsplit_flwr.support.seeds import random_state, seeded
from healsplit_flwr.types import Weights


class Learner:
    """Trains `module` in place. A positive `proximal_mu` adds FedProx's pull towards the starting weights."""

    def __init__(
        self, module: nn.Module, settings: TrainingSettings, *, seed: int, proximal_mu: float = 0.0
    ) -> None:
        device = find_device(settings.device)
        self.module = place(module, device)
        for layer in module.modules():
            if isinstance(layer, Fading):
                layer.fade(settings.learning_rate)
        self._precision = partial(torch.autocast, device, torch.bfloat16, enabled=settings.mixed_precision)
        self._passes = 0
        self._seed = seed
        self._draws_randomly, self._device = True, device
        self._frozen = [layer for layer in module.modules() if getattr(layer, FROZEN, False)]
        self._parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self._proximal_mu = proximal_mu
        self._anchors = [parameter.detach().clone() for parameter in self._parameters] if proximal_mu else []
        self._optimizer = Optimizer(module, settings)

    def forward(self, batch: Tensor) -> Tensor:
        single, self._passes = len(batch) == 1, self._passes + 1
        self.module.train()  # Some layers drop here what they cached in eval mode.
        if single:  # One sample has no batch statistics, so it is normalized with the running ones.
            self.module.eval()
        for layer in self._frozen:
            layer.training = False
        if not self._draws_randomly:
            return self._run(batch)
        # Dropout draws from a stream that all threads share. Halves without it need not queue for that.
        with seeded(self._seed, self._passes - 1):
            before = random_state(self._device)
            output = self._run(batch)
            self._draws_randomly = single or not torch.equal(before, random_state(self._device))
        return output

    def stashing(self) -> AbstractContextManager[None]:
        """A pass in this block keeps copies of the weights, so its backward pass may follow later steps."""
        state = (*self.module.parameters(), *self.module.buffers())
        shared = {tensor.untyped_storage().data_ptr() for tensor in state if not tensor.is_sparse}

        def keep(tensor: Tensor) -> Tensor:
            changes = not tensor.is_sparse and tensor.untyped_storage().data_ptr() in shared
            return tensor.detach().clone() if changes else tensor.detach()

        return torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor)

    def step(self) -> None:
        for parameter, anchor in zip(self._parameters, self._anchors, strict=False):
            if parameter.grad is not None:
                parameter.grad.add_(parameter.detach() - anchor, alpha=self._proximal_mu)
        self._optimizer.step()

    def weights(self) -> Weights:
        return dict(self.module.state_dict())

    def _run(self, batch: Tensor) -> Tensor:
        with self._precision():
            output = self.module(batch)
        if not isinstance(output, Tensor):
            raise TypeError(
                f"a half returns a {'tuple' if isinstance(output, tuple) else type(output).__name__}"
            )
        return output.float()


class Replica(Learner):
    """One client's copy of the server half."""

    samples = 0
    total_loss = 0.0

    def learn(self, smashed: Tensor, labels: Tensor) -> None:
        """Take one step."""
        loss = task_loss(self.forward(smashed.clone()), labels)  # A half may work in place.
        if loss.requires_grad:
            loss.backward()
        self.step()
        self.samples += len(labels)
        self.total_loss += loss.item() * len(labels)

    def train_on(self, smashed: Tensor, labels: Tensor) -> Tensor:
        """Take one step, and return the gradient of the mean loss with respect to `smashed`."""
        self.learn(smashed := smashed.detach().requires_grad_(), labels)
        if smashed.grad is None:
            raise ValueError("the server half passes no gradient back to its input")
        return smashed.grad
