"""Scoring a round's samples on a graph of nearest neighbors.

The graph holds the pool: a limited number of samples from the witnesses, the clients that are trusted to
judge the others. A client's probe is the random part of its samples that gets a score.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.defense.graph.features import JointSpace, RawSpace, Space
from healsplit_flwr.defense.graph.tas import Pool, Scorer, Scores, UniformScorer, WitnessScorer
from healsplit_flwr.defense.graph.threshold import adaptive_threshold
from healsplit_flwr.models.base import evaluating
from healsplit_flwr.support.compute import device_of, in_parallel
from healsplit_flwr.support.holding import call_at, map_at
from healsplit_flwr.types import Record

ROOT = ""
"""The trusted samples' name among the witnesses. No client has it."""
_READINGS: dict[str, tuple[Callable[..., Space], Callable[..., Scorer]]] = {
    "witness": (JointSpace, WitnessScorer),
    "uniform": (RawSpace, UniformScorer),
}


@dataclass(frozen=True)
class Probe:
    """Some `rows` of a client's record, with their labels, features and scores."""

    rows: Tensor
    labels: Tensor
    features: Tensor
    scores: Scores


class RoundGraph:
    """`panel` holds each witness's samples for the pool. The graph can then score any client's samples."""

    def __init__(
        self,
        panel: Mapping[str, Record],
        server_half: nn.Module,
        classes: int,
        settings: DefenseSettings,
        *,
        seed: int,
    ) -> None:
        (space, scorer), self._server_half = _READINGS[settings.tas], server_half
        self._owners = {name: number for number, name in enumerate(panel)}
        self._features = space(
            torch.cat([record.smashed for record in panel.values()]), server_half, seed=seed
        )
        sizes = torch.tensor([len(record) for record in panel.values()])
        labels = torch.cat([record.labels for record in panel.values()])
        # The space may be sent to other processes, and should not carry the pool along.
        pool, self._features.pool = self._features.pool, self._features.pool[:0]
        self._pooled = dict(zip(panel, pool.split(sizes.tolist()), strict=True))
        owners = torch.arange(len(panel)).repeat_interleave(sizes)
        self._scorer = scorer(
            Pool(pool, labels, owners, device_of(server_half), self._owners.get(ROOT, -1)),
            classes,
            settings,
        )

    def score(self, name: str, record: Record) -> Scores:
        features = call_at(record.smashed, self._features, record.smashed)
        return self._scorer(features, record.labels, self._owners.get(name, -1))

    def probe(self, records: Mapping[str, Record], rows: Mapping[str, Tensor]) -> dict[str, Probe]:
        """Score each client's `rows`, which start with what it gave to the pool, if anything."""
        features = {n: self._pooled.get(n, self._features.pool)[: len(own)] for n, own in rows.items()}
        rest = {n: own[len(features[n]) :] for n, own in rows.items() if len(own) > len(features[n])}
        held = [records[name].smashed for name in rest]
        with evaluating(self._server_half):
            read = map_at(held, partial(_features_of, self._features), held, rest.values(), threads=True)
        features |= {name: torch.cat([features[name], own]) for name, own in zip(rest, read, strict=True)}

        def score(name: str) -> Probe:
            labels = records[name].labels[rows[name]]
            return Probe(
                rows[name],
                labels,
                features[name],
                self._scorer(features[name], labels, self._owners.get(name, -1)),
            )

        return dict(zip(rows, in_parallel(score, rows), strict=True))


def _features_of(space: Space, smashed: Tensor, rows: Tensor) -> Tensor:
    return space(smashed[rows])


@dataclass(frozen=True)
class RoundScores:
    graph: RoundGraph
    probes: dict[str, Probe]
    """Of each client that sent a sound sample."""
    threshold: float


def score_round(
    records: Mapping[str, Record],
    sound: Mapping[str, Tensor],
    panel: Mapping[str, Record],
    server_half: nn.Module,
    classes: int,
    settings: DefenseSettings,
    *,
    seed: int,
) -> RoundScores:
    """`sound` holds each record's rows that are not corrupt, shuffled. `panel` starts with the same rows."""
    graph = RoundGraph(panel, server_half, classes, settings, seed=seed)
    probes = graph.probe(
        records, {name: rows[: settings.probe_size] for name, rows in sound.items() if len(rows)}
    )
    judged = torch.cat([probe.scores.tas[probe.scores.judged] for probe in probes.values()])
    return RoundScores(graph, probes, adaptive_threshold(judged.numpy(), settings.rho))
