"""A client's round of training, and the loops built from the same steps."""

import copy
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from healsplit_flwr.config import TrainingSettings
from healsplit_flwr.split.learner import Learner, Replica
from healsplit_flwr.support.seeds import derive_seed, generator
from healsplit_flwr.types import Hooks, Record, Samples, Weights

Exchange = Callable[[Tensor, Tensor], Tensor]
"""Sends smashed data and labels to a server half, and returns the gradient."""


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
    announce: Callable[[Tensor], None] = lambda _: None,
) -> int:
    """Train a client half for one round and return the number of samples sent.

    `announce` is told the rows of each batch before it is sent.
    """
    sent = 0
    for epoch in draw_epochs(len(data), settings.samples_per_round or len(data), settings.local_epochs, seed):
        for rows in hooks.draw(epoch).split(settings.batch_size):
            images, labels = hooks.inputs(*data.batch(rows), rows)
            smashed, labels = hooks.smashed(learner.forward(images), labels)
            announce(rows)
            gradient = exchange(smashed.detach(), labels)
            if smashed.requires_grad:
                smashed.backward(gradient)
                learner.step()
            sent += len(labels)
    return sent


def replay(replica: Replica, record: Record, *, batch_size: int, seed: int) -> None:
    """Train a replica on a record, shuffled, with no client."""
    for rows in torch.randperm(len(record), generator=generator(seed, "replay")).split(batch_size):
        replica.train_on(record.smashed[rows], record.labels[rows])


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
