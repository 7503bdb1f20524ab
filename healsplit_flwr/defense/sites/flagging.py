"""From suspects to their flagged samples."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from healsplit_flwr.aggregation.weights import median
from healsplit_flwr.defense.graph.scoring import RoundScores
from healsplit_flwr.defense.screening.submission import part_of
from healsplit_flwr.defense.sites.judge import Suspicion
from healsplit_flwr.support.holding import map_at
from healsplit_flwr.types import Record

_SEARCH_BLOCK = 2048


@dataclass(frozen=True)
class SiteScores:
    """`tas` and `flagged` belong to `rows` of a client's record: a probe, or all rows for a suspect."""

    rows: Tensor
    tas: Tensor
    flagged: Tensor
    vouched: Tensor
    """(classes,): the labels under which enough other clients hold samples to judge this one's."""
    suspicion: Suspicion | None = None

    @property
    def suspect(self) -> bool:
        return self.suspicion is not None


@dataclass(frozen=True)
class Detection:
    sites: dict[str, SiteScores]
    threshold: float


def find(
    name: str,
    record: Record,
    shuffled: Tensor,
    sound: Tensor,
    suspicion: Suspicion | None,
    scored: RoundScores,
    classes: int,
) -> SiteScores:
    """Score all of a suspect's samples, and flag the low scorers and the corrupt ones.

    `shuffled` orders the record's rows, and `sound` is false for the corrupt ones.
    """
    tas, vouched = torch.ones(len(record)) * sound, torch.ones(classes, dtype=torch.bool)
    unscored, rows = sound.clone(), shuffled[:0]
    if probe := scored.probes.get(name):
        rows, tas[probe.rows], unscored[probe.rows] = probe.rows, probe.scores.tas, False
        vouched[probe.labels[~probe.scores.judged]] = False
    if suspicion is None:
        return SiteScores(rows, tas[rows], tas[rows] < scored.threshold, vouched)

    flagged = ~sound if suspicion.rows is None else ~sound | suspicion.rows
    if suspicion.condemned is not None:
        flagged |= suspicion.condemned[record.labels]
    if suspicion.searched:
        # Samples that are already flagged need no score, so sending very many of them costs us no time.
        tas[unscored & flagged] = 0
        wanted = shuffled[(unscored & ~flagged)[shuffled]]
        for block in wanted.split(_SEARCH_BLOCK) if len(wanted) else ():
            tas[block] = scored.graph.score(name, part_of(record, block)).tas
        flagged |= tas < scored.threshold
    return SiteScores(shuffled, tas[shuffled], flagged[shuffled], vouched, suspicion)


def outsized(records: Mapping[str, Record], factor: float) -> dict[str, Suspicion]:
    """One huge sample wrecks a replica without making its client stand out, so every sample is measured."""
    held = [record.smashed for record in records.values()]
    norms = dict(zip(records, map_at(held, _norms, held), strict=True))
    usual = median(torch.stack([values.quantile(0.9) for values in norms.values()]))
    huge = {name: (values > factor * usual) & (usual > 0) for name, values in norms.items()}
    return {
        name: Suspicion(
            f"{int(rows.sum())} of its samples are over {factor:g} times the usual size",
            searched=False,
            rows=rows,
        )
        for name, rows in huge.items()
        if rows.any()
    }


def _norms(smashed: Tensor) -> Tensor:
    return smashed.flatten(1).norm(dim=1)
