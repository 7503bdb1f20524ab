"""A site's part when its half trains: it sends every batch, and waits for the gradient."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from healsplit_flwr.data.augmentation import augmented
from healsplit_flwr.data.dataset import Subset
from healsplit_flwr.site.client import Client, Trained
from healsplit_flwr.split.evaluation import batches
from healsplit_flwr.split.learner import Learner
from healsplit_flwr.split.loop import train_client
from healsplit_flwr.split.passing import Passed, pass_all
from healsplit_flwr.support.compute import find_device, place
from healsplit_flwr.support.seeds import derive_seed, seeded
from healsplit_flwr.transport.codec import decode
from healsplit_flwr.transport.stream import as_batch
from healsplit_flwr.types import Hooks, Keyed, Samples

_BATCH = 64


def train(client: Client, seed: int) -> Trained:
    order, attack, done = client.order, client.attack_hooks(seed), Trained()
    hooks = attack or Hooks()
    learner = Learner(client.halves.client, order.settings, seed=seed, proximal_mu=order.proximal_mu)
    data = augmented(client.data.train, client.training, order.task, seed=seed)
    with client.call() as call:

        def receive() -> Tensor:
            before = time.perf_counter()
            gradient = decode(call.receive().gradient).float()
            done.waited += time.perf_counter() - before
            return gradient

        def send(smashed: Tensor, labels: Tensor) -> Callable[[], Tensor]:
            batch = as_batch(smashed, labels, client.training.wire_bits)
            batch.holds = len(data)
            call.send(batch)
            return receive

        done.samples = train_client(
            learner, data, send, client.training, seed=seed, hooks=hooks, window=order.window
        )
    done.weights, done.poison = hooks.weights(learner.weights()), attack.poison() if attack else {}
    return done


@torch.no_grad()
def evaluate(client: Client) -> None:
    half = place(client.halves.client.eval(), find_device(client.training.device))
    with client.call() as ask:
        for images, labels in batches(client.data.held_out, client.training.batch_size):
            batch = as_batch(half(images), labels, client.training.wire_bits)
            batch.validation = client.data.validation
            ask.post(batch)


def all_samples(client: Client) -> Keyed:
    order, data = client.order, client.data.train
    seed = derive_seed(order.settings.seed, order.round, order.client, "audit")
    attack, lazy = client.attack_hooks(seed), _lazily(client, data)
    if attack:
        with seeded(seed):
            passed = pass_all(lazy.half, data, attack, client.training.batch_size, drawn=False)
            return Passed(passed.record, lazy.keys)
    return lazy


def held_out(client: Client) -> Keyed:
    return _lazily(client, client.data.held_out)


def _lazily(client: Client, data: Samples) -> "_Lazy":
    assert isinstance(data, Subset)
    half = place(client.halves.client.eval(), find_device(client.training.device))
    return _Lazy(half, data, torch.arange(len(data)), torch.from_numpy(data.labels))


@dataclass(frozen=True)
class _Lazy:
    half: nn.Module
    data: Samples
    keys: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.keys)

    @torch.no_grad()
    def batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        with seeded("audit", int(rows[0])):  # A user's half may draw random numbers even in eval mode.
            parts = rows.tensor_split(-(-len(rows) // _BATCH))
            return torch.cat([self.half(self.data.batch(part)[0]) for part in parts]), self.labels[rows]
