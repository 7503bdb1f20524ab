"""A short pass of the averaged server half over everybody's samples, which no replica saw together."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from healsplit_flwr.aggregation.weights import find_defect
from healsplit_flwr.config import TrainingSettings
from healsplit_flwr.split.learner import Replica
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Record, Weights

_EPOCHS = 0.25
_LEARNING_RATE, _HELD_RATE = 0.25, 0.05
"""Of the run's. Held samples are the same in every round, and a server half soon learns them by heart."""
_MOST_BOOST = 4.0
"""Bounds what a client gains by sending a few samples under a label that nobody else uses."""


@dataclass(frozen=True)
class RefitSamples:
    """The `rows` of a record that go into the pool, and how many samples they count for together."""

    record: Record
    rows: Tensor
    weight: float

    @staticmethod
    def whole(record: Record) -> "RefitSamples":
        return RefitSamples(record, torch.arange(len(record)), len(record))


def refit(
    server_half: nn.Module,
    start: Weights,
    shares: Sequence[RefitSamples],
    settings: TrainingSettings,
    *,
    seed: int,
    held: bool = False,
) -> Weights:
    """Train from `start` on a class-balanced draw. `server_half` only lends its layers."""
    shares = [share for share in shares if len(share.rows)]
    steps = int(_EPOCHS * sum(share.weight for share in shares)) // settings.batch_size
    if not steps:
        return start
    labels = torch.cat([share.record.labels[share.rows] for share in shares])
    rows = torch.cat([share.rows for share in shares])
    sizes = torch.tensor([len(share.rows) for share in shares])
    owners = torch.arange(len(shares)).repeat_interleave(sizes)
    chances = (
        balanced(labels, (torch.tensor([share.weight for share in shares]) / sizes)[owners])
        .double()
        .cumsum(0)
    )
    drawn = torch.rand(steps, settings.batch_size, generator=generator(seed, "refit"), dtype=torch.float64)

    half = copy.deepcopy(server_half)
    half.load_state_dict(start)
    gentle = settings.only(
        TrainingSettings, learning_rate=(_HELD_RATE if held else _LEARNING_RATE) * settings.learning_rate
    )
    replica = Replica(half, gentle, seed=seed)
    for batch in torch.searchsorted(chances, drawn * chances[-1]):
        places = zip(owners[batch].tolist(), rows[batch].tolist(), strict=True)
        replica.train_on(
            torch.stack([shares[owner].record.smashed[row] for owner, row in places]), labels[batch]
        )
    return start if find_defect(weights := replica.weights(), start) else weights


def balanced(labels: Tensor, weights: Tensor) -> Tensor:
    """Scale the samples' weights so that each class that is present weighs the same, within a bound."""
    totals = labels.bincount(weights)
    return weights * (totals[totals > 0].mean() / totals[labels]).clamp(max=_MOST_BOOST)
