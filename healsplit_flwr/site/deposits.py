"""A site's part when its half is frozen: it brings the main server's copy of its samples up to date."""

import copy
import time
from functools import lru_cache

import torch

from healsplit_flwr.attacks.registry import check_frozen
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.frozen import Frozen
from healsplit_flwr.models.hub.halves import frozen_half
from healsplit_flwr.site.client import Client, Trained
from healsplit_flwr.split.loop import draw_epochs
from healsplit_flwr.split.passing import pass_all
from healsplit_flwr.support.compute import find_device, place
from healsplit_flwr.support.seeds import derive_seed
from healsplit_flwr.types import Keyed, Samples

_frozen_half = lru_cache(maxsize=1)(frozen_half)  # A Ray worker plays many clients.


def train(client: Client, seed: int) -> Trained:
    """The main server does the training, on a draw that both sides can compute."""
    samples, poison = _samples(client, drawn=True)
    settings, own = client.training, len(client.data.train)
    draws = len(samples) * min(own, settings.samples_per_round or own) // own
    before = time.perf_counter()
    client.deposit(samples, draws=draws, seed=seed)
    done = Trained(draws * settings.local_epochs, waited=time.perf_counter() - before)
    if poison:
        drawn = torch.cat(list(draw_epochs(len(samples), draws, settings.local_epochs, seed))).tolist()
        done.poison = {position: poison[row] for position, row in enumerate(drawn) if row in poison}
    return done


def evaluate(client: Client) -> None:
    if len(client.data.held_out):
        client.deposit(held_out(client), validation=client.data.validation)


def all_samples(client: Client) -> Keyed:
    return _samples(client, drawn=False)[0]


def held_out(client: Client) -> Keyed:
    return encode(client, client.data.held_out)


def _samples(client: Client, *, drawn: bool) -> tuple[Keyed, dict[int, int]]:
    """What it deposits, and the row and label of each sample that an attack changed.

    An attack's random draws are the same in every round, as poison that is sent once would be.
    """
    if not (attack := client.attack_hooks(derive_seed(client.order.settings.seed, client.order.client))):
        return encode(client, client.data.train), {}
    check_frozen(client.role.attack)
    half = place(copy.deepcopy(encoder(client)), find_device(client.training.device))
    return pass_all(half, client.data.train, attack, client.training.batch_size, drawn=drawn), attack.poison()


def encode(client: Client, samples: Samples) -> Keyed:
    device = find_device(client.training.device)
    return encoder(client).encode(samples, device, progress=not client.simulated)


def encoder(client: Client) -> Frozen:
    order = client.order
    half = _frozen_half(client.model, order.task) if order.task.backbone else client.halves.frozen
    if half is None or half.digest != order.frozen:
        raise HealSplitError(
            f"The frozen half of {client.model.model} has other weights here than in the run."
        )
    return half
