"""A client's round of training, and the loops built from the same steps."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from healsplit_flwr.config import TrainingSettings
from healsplit_flwr.split.learner import Learner, Replica
from healsplit_flwr.support import eager
from healsplit_flwr.support.seeds import derive_seed, generator
from healsplit_flwr.types import Hooks, Record, Samples, Weights

Gradient = Tensor | Callable[[], Tensor]
"""The gradient itself, or a function that waits for it."""
Exchange = Callable[[Tensor, Tensor], Gradient]
"""Sends smashed data and labels to a server half."""


def draw_epochs(samples: int, draws: int, epochs: int, seed: int) -> Iterator[Tensor]:
    """The rows of a round, in another order for each epoch."""
    rng = generator(seed, "draw")
    drawn = torch.randperm(samples, generator=rng)[:draws]
    for _ in range(epochs):
        yield drawn[torch.randperm(len(drawn), generator=rng)]


def train_client(
    learner: Learner,
    data: Samples,
    exchange: Exchange,
    settings: TrainingSettings,
    *,
    seed: int,
    hooks: Hooks,
    window: int = 1,
) -> int:
    """Train a client half for one round and return the number of samples sent.

    Up to `window` batches are in flight. A gradient is applied only when the window is full, however early
    it came, so timing changes nothing.
    """
    sent, flying = 0, deque[tuple[Tensor, Gradient]]()

    def land() -> None:
        smashed, answer = flying.popleft()
        gradient = answer if isinstance(answer, Tensor) else answer()
        if smashed.requires_grad:
            eager.backward(smashed, gradient)
            learner.step()

    for epoch in draw_epochs(len(data), settings.samples_per_round or len(data), settings.local_epochs, seed):
        for rows in hooks.draw(epoch).split(settings.batch_size):
            images, labels = hooks.inputs(*data.batch(rows), rows)
            with learner.stashing() if window > 1 else nullcontext():
                smashed = learner.forward(images)
            smashed, labels = hooks.smashed(smashed, labels)
            flying.append((smashed, exchange(smashed.detach(), labels)))
            sent += len(labels)
            if len(flying) == window:
                land()
    while flying:
        land()
    return sent


def replay(replica: Replica, record: Record, *, batch_size: int, seed: int) -> None:
    """Train a replica on a record, shuffled, with no client."""
    for rows in torch.randperm(len(record), generator=generator(seed, "replay")).split(batch_size):
        replica.learn(record.smashed[rows], record.labels[rows])


class _Cycled:
    """`length` samples that go round `data`."""

    def __init__(self, data: Samples, length: int) -> None:
        self._data, self._length = data, length

    def __len__(self) -> int:
        return self._length

    def batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self._data.batch(rows % len(self._data))


def train_locally(
    client: nn.Module, server: nn.Module, data: Samples, settings: TrainingSettings, *, steps: int, seed: int
) -> tuple[Weights, Weights]:
    """Train copies of both halves in this process for exactly `steps` steps, and return their weights."""
    front = Learner(copy.deepcopy(client), settings, seed=derive_seed(seed, "client"))
    back = Replica(copy.deepcopy(server), settings, seed=derive_seed(seed, "server"))
    once = settings.only(TrainingSettings, local_epochs=1, samples_per_round=0)
    train_client(
        front, _Cycled(data, steps * settings.batch_size), back.train_on, once, seed=seed, hooks=Hooks()
    )
    return front.weights(), back.weights()
