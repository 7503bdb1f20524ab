"""A large site's replica earns its weight only by doing well on the other clients' samples.

Detection sees neither the order of a client's samples nor a small share of poison, and with many steps either
can carry a replica far. At an ordinary client's weight and reach, the guard bounds that harm.
"""

import copy
import statistics
from collections.abc import Mapping

import torch
from torch import nn

from healsplit_flwr.split.loss import task_loss
from healsplit_flwr.support.seeds import generator, seeded
from healsplit_flwr.types import Record, Weights

LARGE = 1.25
"""In median clients."""
_PEERS = 5
_SAMPLES = 256
_TOLERANCE = 1.25
_SLACK = 0.1
"""Near zero, a ratio of losses is mostly noise."""


@torch.no_grad()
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
    smashed, labels = torch.cat([p.smashed for p in parts]), torch.cat([p.labels for p in parts])
    half = copy.deepcopy(server_half).train()  # Running statistics take the median, so they do not count.

    def loss(name: str) -> float:
        half.load_state_dict({key: value.clone() for key, value in replicas[name].items()})
        with seeded(seed, "vetting"):
            return float(task_loss(half(smashed), labels))

    bar = _TOLERANCE * statistics.median(map(loss, peers)) + _SLACK
    return [name for name in large if not loss(name) <= bar]
