"""One round of detection: probe every client, judge the clients, then search the suspects in full."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from healsplit_flwr.aggregation.layout import median
from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.defense.detection.features import JointSpace, RawSpace, Space
from healsplit_flwr.defense.detection.judge import History, Suspicion, judge
from healsplit_flwr.defense.detection.tas import Pool, Scorer, Scores, UniformScorer, WitnessScorer
from healsplit_flwr.defense.detection.threshold import adaptive_threshold
from healsplit_flwr.support.compute import device_of
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Record

_READINGS: dict[str, tuple[Callable[..., Space], Callable[..., Scorer]]] = {
    "witness": (JointSpace, WitnessScorer),
    "uniform": (RawSpace, UniformScorer),
}
_SEARCH_BLOCK = 2048


@dataclass(frozen=True)
class Finding:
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
    findings: dict[str, Finding]
    threshold: float


class RoundGraph:
    """The graph on a bounded pool from a bounded panel of witnesses. It scores any client's samples."""

    def __init__(
        self,
        panel: Mapping[str, Record],
        server_half: nn.Module,
        classes: int,
        settings: DefenseSettings,
        *,
        seed: int,
    ) -> None:
        space, scorer = _READINGS[settings.tas]
        self._owners = {name: number for number, name in enumerate(panel)}
        self._features = space(
            torch.cat([record.smashed for record in panel.values()]), server_half, seed=seed
        )
        sizes = torch.tensor([len(record) for record in panel.values()])
        labels = torch.cat([record.labels for record in panel.values()])
        self._pooled = dict(zip(panel, self._features.pool.split(sizes.tolist()), strict=True))
        owners = torch.arange(len(panel)).repeat_interleave(sizes)
        self._scorer = scorer(
            Pool(self._features.pool, labels, owners, device_of(server_half)), classes, settings
        )

    def score(self, name: str, record: Record) -> Scores:
        return self._scorer(self._features(record.smashed), record.labels, self._owners.get(name, -1))

    def probe(self, name: str, record: Record) -> Scores:
        """Like `score`, for a record that starts with what its client gave to the pool, if anything."""
        if name not in self._pooled:
            return self.score(name, record)
        features = self._pooled[name][: len(record)]
        if len(features) < len(record):
            features = torch.cat([features, self._features(record.smashed[len(features) :])])
        return self._scorer(features, record.labels, self._owners[name])


def detect(
    records: Mapping[str, Record],
    server_half: nn.Module,
    classes: int,
    history: History,
    settings: DefenseSettings,
    *,
    seed: int,
) -> Detection:
    """Needs three clients or more. The order of `records` does not matter."""
    names = sorted(records)
    shuffled = {name: torch.randperm(len(records[name]), generator=generator(seed, name)) for name in names}
    graph = RoundGraph(
        _draw_panel(records, shuffled, history, settings, seed), server_half, classes, settings, seed=seed
    )

    probes = {name: records[name].take(rows[: settings.probe_size]) for name, rows in shuffled.items()}
    scores = {name: graph.probe(name, probe) for name, probe in probes.items()}
    threshold = adaptive_threshold(
        torch.cat([s.tas[s.judged] for s in scores.values()]).numpy(), settings.rho
    )
    suspects = judge(
        scores, {name: probe.labels for name, probe in probes.items()}, classes, history, settings
    )

    extreme = _extreme_samples(records, settings.extreme_norm)
    findings = {}
    for name, rows in shuffled.items():
        tas = scores[name].tas
        vouched = torch.bincount(probes[name].labels[~scores[name].judged], minlength=classes) == 0
        suspicion = _with_outsized(suspects.get(name), int(extreme[name].sum()), classes, settings)
        if suspicion is None:
            findings[name] = Finding(rows[: len(tas)], tas, tas < threshold, vouched)
            continue
        flagged = extreme[name][rows] | suspicion.condemned[records[name].labels[rows]]
        if name in suspects:
            tas = torch.cat([tas, _search(graph, name, records[name], rows[len(tas) :], flagged[len(tas) :])])
            flagged |= tas < threshold
        else:
            tas = torch.cat([tas, torch.ones(len(rows) - len(tas))])
        findings[name] = Finding(rows, tas, flagged, vouched, suspicion)
    return Detection(findings, threshold)


def _draw_panel(
    records: Mapping[str, Record],
    shuffled: Mapping[str, Tensor],
    history: History,
    settings: DefenseSettings,
    seed: int,
) -> dict[str, Record]:
    """Choose the witnesses, and take the first of each one's `shuffled` rows."""
    names = sorted(records)
    drawn = [names[row] for row in torch.randperm(len(names), generator=generator(seed)).tolist()]
    # Last round's suspects and tiny clients testify only if the panel cannot be filled without them.
    typical_size = float(median(torch.tensor([float(len(record)) for record in records.values()])))
    drawn.sort(key=lambda name: (history.trust.get(name) == 0, len(records[name]) < typical_size / 2))
    witnesses = drawn[: settings.witnesses]
    quota = max(1, settings.pool_size // len(witnesses))
    return {name: records[name].take(shuffled[name][:quota]) for name in witnesses}


def _search(graph: RoundGraph, name: str, record: Record, rows: Tensor, lost: Tensor) -> Tensor:
    """Score `rows`. Those that are `lost` anyway get 0, so that a flood of them costs nothing."""
    tas, wanted = torch.zeros(len(rows)), (~lost).nonzero()[:, 0]
    for block in wanted.split(_SEARCH_BLOCK) if len(wanted) else ():
        tas[block] = graph.score(name, record.take(rows[block])).tas
    return tas


def _with_outsized(
    suspicion: Suspicion | None, count: int, classes: int, settings: DefenseSettings
) -> Suspicion | None:
    if not count:
        return suspicion
    reason = f"{count} of its samples are over {settings.extreme_norm:g} times the usual size"
    if suspicion is None:
        return Suspicion(reason, torch.zeros(classes, dtype=torch.bool))
    return Suspicion(f"{suspicion.reason}; {reason}", suspicion.condemned)


def _extreme_samples(records: Mapping[str, Record], factor: float) -> dict[str, Tensor]:
    """One huge sample wrecks a replica without making its client stand out, so every sample is measured."""
    norms = {name: record.smashed.flatten(1).norm(dim=1) for name, record in records.items()}
    usual = median(torch.stack([values.quantile(0.9) for values in norms.values()]))
    return {name: (values > factor * usual) & (usual > 0) for name, values in norms.items()}
