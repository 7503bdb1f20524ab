"""Fitting the averaged server half to everybody's samples, which no replica saw together."""

import copy
import hashlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import getitem

import torch
from torch import Tensor, nn

from healsplit_flwr.aggregation.weights import find_defect
from healsplit_flwr.config import TrainingSettings
from healsplit_flwr.models.frozen import content_key
from healsplit_flwr.models.hub.halves import is_linear_head
from healsplit_flwr.split.learner import Replica
from healsplit_flwr.split.linear import solve_head
from healsplit_flwr.support.holding import map_at, staying
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Record, Weights

_EPOCHS = 0.25
_LEARNING_RATE, _HELD_RATE = 0.25, 0.05
"""Of the run's. Held samples are the same in every round, and a server half soon learns them by heart."""
_AVERAGED = 4
"""The result is the mean of so many points in the second half, since the last step's is noisy."""
_MOST_CLAIMED = 4
"""Of the median site's. Nobody can check how many samples a site did not send."""


@dataclass(frozen=True)
class RefitSamples:
    """The `rows` of a record that go into the pool, and how many samples they count for together."""

    record: Record
    rows: Tensor
    weight: float
    undrawn: float = 1
    """How many times more samples the client has than the round drew."""

    @staticmethod
    def whole(record: Record, undrawn: float = 1) -> "RefitSamples":
        return RefitSamples(record, torch.arange(len(record)), len(record), undrawn)


class Refitter:
    """`server_half` only lends its layers. Samples keep their own class mix, and so the calibration."""

    def __init__(self, server_half: nn.Module, *, may_solve: bool = True) -> None:
        self._half, self._solves = server_half, may_solve and is_linear_head(server_half)
        self._solution: tuple[bytes, Weights] = b"", {}
        self.cpu_seconds = 0.0
        """Its steps follow one another, so more machines do not shorten this part of a round."""

    def __call__(
        self,
        start: Weights,
        parts: Sequence[RefitSamples],
        *,
        settings: TrainingSettings,
        seed: int,
        held: bool = False,
    ) -> Weights:
        """A linear head moves halfway to its best fit. Any other half trains briefly."""
        if not (parts := [part for part in parts if len(part.rows) and part.weight]):
            return start
        began = time.thread_time()
        if held and self._solves:
            weights = {name: start[name].lerp(value, 0.5) for name, value in self.solved(parts).items()}
        else:
            rate = (_HELD_RATE if held else _LEARNING_RATE) * settings.learning_rate
            weights = self._trained(start, parts, settings.only(TrainingSettings, learning_rate=rate), seed)
        self.cpu_seconds += time.thread_time() - began
        return start if find_defect(weights, start) else staying(weights)

    def solved(self, parts: Sequence[RefitSamples]) -> Weights:
        """Solving takes seconds, so the solution is kept for as long as the samples stay the same.

        They come in another order in each round, and a site's weight varies by a few percent. So they are
        sorted, and their weights are rounded to a quarter of a doubling.
        """
        sizes = [len(part.rows) for part in parts]
        parts = [
            replace(part, weight=size * 2 ** (round(4 * math.log2(part.weight / size)) / 4))
            for part, size in zip(parts, sizes, strict=True)
        ]
        pooled = Record.joined([part.record.take(part.rows) for part in parts])
        keys, weights = torch.tensor([content_key(sample) for sample in pooled.smashed]), _weights(parts)
        order = (keys ^ pooled.labels).argsort(stable=True)
        facts = (values[order].numpy().tobytes() for values in (keys, pooled.labels, weights))
        if (digest := hashlib.sha256(b"".join(facts)).digest()) != self._solution[0]:
            self._solution = digest, solve_head(self._half, pooled.take(order), weights[order], keys[order])
        return self._solution[1]

    def _trained(
        self, start: Weights, parts: Sequence[RefitSamples], settings: TrainingSettings, seed: int
    ) -> Weights:
        steps = int(_EPOCHS * sum(part.weight for part in parts)) // settings.batch_size
        places = [(part.record, row) for part in parts for row in part.rows.tolist()]
        # Stratified by label: with a rare class, luck in so few steps would bias the probabilities.
        order = (labels := _labels(parts)).argsort(stable=True)
        chances, size = _weights(parts)[order].double().cumsum(0), settings.batch_size
        drawn = (
            torch.rand(steps, size, generator=generator(seed, "refit")) + torch.arange(size)
        ).double() / size
        half = copy.deepcopy(self._half)
        half.load_state_dict(start)
        replica = Replica(half, settings, seed=seed)
        batches, mean = order[torch.searchsorted(chances, drawn * chances[-1])], start
        for number, stretch in enumerate(batches.tensor_split(2 * _AVERAGED), 1 - _AVERAGED):
            for batch in stretch.tolist():
                chosen = [places[place] for place in batch]
                stores = [record.smashed for record, _ in chosen]
                smashed = torch.stack(map_at(stores, getitem, stores, [row for _, row in chosen]))
                replica.learn(smashed, labels[batch])
            if number > 0:
                mean = {
                    name: mean[name].lerp(value, 1 / number) if value.is_floating_point() else value
                    for name, value in replica.weights().items()
                }
        return mean


def _labels(parts: Sequence[RefitSamples]) -> Tensor:
    return torch.cat([part.record.labels[part.rows] for part in parts])


def _weights(parts: Sequence[RefitSamples]) -> Tensor:
    """Restores the class mix, which is distorted if small and large sites give a round equally many."""
    sizes, labels = torch.tensor([len(part.rows) for part in parts]), _labels(parts)
    weights = (torch.tensor([p.weight for p in parts]) / sizes).repeat_interleave(sizes)
    undrawn = torch.tensor([float(p.undrawn) for p in parts])
    whole = weights * undrawn.clamp(max=_MOST_CLAIMED * undrawn.median()).repeat_interleave(sizes)
    return (
        weights * (labels.bincount(whole) / labels.bincount(weights) * (weights.sum() / whole.sum()))[labels]
    )
