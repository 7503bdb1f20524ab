"""A large site's replica earns its weight only by doing well on the other clients' samples.

Detection sees neither the order of a client's samples nor a small share of poison, and with many steps either
can carry a replica far. At an ordinary client's weight and reach, the guard bounds that harm.
"""

import copy
import statistics
from collections.abc import Mapping
from functools import partial

import torch
from torch import nn

from healsplit_flwr.split.loss import task_loss
from healsplit_flwr.support.holding import map_at
from healsplit_flwr.support.seeds import generator, seeded
from healsplit_flwr.types import Record, Weights

LARGE = 1.25
"""In median clients."""
_PEERS = 5
_SAMPLES = 256
_TOLERANCE = 1.25
_SLACK = 0.1
"""Near zero, a ratio of losses is mostly noise."""


def failing_sites(
    server_half: nn.Module,
    allowances: Mapping[str, float],
    records: Mapping[str, Record],
    replicas: Mapping[str, Weights],
    *,
    seed: int,
) -> list[str]:
    """Name the large ones among the trusted clients whose replicas have a higher loss than ordinary ones."""
    large = [name for name, allowance in allowances.items() if allowance > LARGE]
    ordinary = [name for name in allowances if name not in large]
    if not large or not ordinary:
        return []
    rng = generator(seed, "vetting")
    peers = [ordinary[row] for row in torch.randperm(len(ordinary), generator=rng)[:_PEERS].tolist()]
    rows = {
        name: torch.randint(len(records[name]), (_SAMPLES // len(peers),), generator=rng) for name in peers
    }
    parts = [records[name].take(rows[name]) for name in peers]
    held = [replicas[name] for name in (*peers, *large)]
    losses = map_at(held, partial(_loss, server_half, Record.joined(parts), seed), held)
    bar = _TOLERANCE * statistics.median(losses[: len(peers)]) + _SLACK
    return [name for name, loss in zip(large, losses[len(peers) :], strict=True) if not loss <= bar]


@torch.no_grad()
def _loss(server_half: nn.Module, samples: Record, seed: int, replica: Weights) -> float:
    half = copy.deepcopy(server_half).train()  # Running statistics take the median, so they do not count.
    half.load_state_dict({key: value.clone() for key, value in replica.items()})
    with seeded(seed, "vetting"):
        return float(task_loss(half(samples.smashed.clone()), samples.labels))
