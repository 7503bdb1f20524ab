"""One round of detection: probe every client, judge the clients, then search the suspects in full."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from healsplit_flwr.aggregation.layout import median
from healsplit_flwr.compute import device_of
from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.defense.detection.features import JointSpace, RawSpace, Space
from healsplit_flwr.defense.detection.judge import History, judge
from healsplit_flwr.defense.detection.tas import Pool, Scorer, Scores, UniformScorer, WitnessScorer
from healsplit_flwr.defense.detection.threshold import adaptive_threshold
from healsplit_flwr.seeds import generator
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
    reason: str
    """Empty unless the client is a suspect."""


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
    drawn = [names[row] for row in torch.randperm(len(names), generator=generator(seed)).tolist()]
    # Last round's suspects and tiny clients testify only if the panel cannot be filled without them.
    typical_size = float(median(torch.tensor([float(len(record)) for record in records.values()])))
    drawn.sort(key=lambda name: (history.trust.get(name) == 0, len(records[name]) < typical_size / 2))
    witnesses = drawn[: settings.witnesses]
    quota = max(1, settings.pool_size // len(witnesses))
    panel = {name: records[name].take(shuffled[name][:quota]) for name in witnesses}
    graph = RoundGraph(panel, server_half, classes, settings, seed=seed)

    probes = {name: rows[: settings.probe_size] for name, rows in shuffled.items()}
    scores = {name: graph.probe(name, records[name].take(rows)) for name, rows in probes.items()}
    threshold = adaptive_threshold(
        torch.cat([s.tas[s.judged] for s in scores.values()]).numpy(), settings.rho
    )
    labels = {name: records[name].labels[rows] for name, rows in probes.items()}
    suspects = judge(scores, labels, classes, history, settings)

    extreme = _extreme_samples(records, settings.extreme_norm)
    findings = {}
    for name in names:
        record, rows, tas = records[name], probes[name], scores[name].tas
        vouched = torch.bincount(labels[name][~scores[name].judged], minlength=classes) == 0
        reasons = [suspects[name].reason] if name in suspects else []
        if outsized := int(extreme[name].sum()):
            reasons.append(
                f"{outsized} of its samples are over {settings.extreme_norm:g} times the usual size"
            )
        if not reasons:
            findings[name] = Finding(rows, tas, tas < threshold, vouched, "")
            continue
        rows = shuffled[name]
        flagged, rest = extreme[name][rows], torch.ones(len(rows) - len(tas))
        if name in suspects:
            flagged |= suspects[name].condemned[record.labels[rows]]
            rest[flagged[len(tas) :]] = 0
            # Samples that are lost anyway need no score, so a flood of them costs nothing.
            for block in rest.nonzero()[:, 0].split(_SEARCH_BLOCK) if rest.any() else ():
                rest[block] = graph.score(name, record.take(rows[len(tas) + block])).tas
            flagged |= torch.cat([tas, rest]) < threshold
        findings[name] = Finding(rows, torch.cat([tas, rest]), flagged, vouched, "; ".join(reasons))
    return Detection(findings, threshold)


def _extreme_samples(records: Mapping[str, Record], factor: float) -> dict[str, Tensor]:
    """One huge sample wrecks a replica without making its client stand out, so every sample is measured."""
    norms = {name: record.smashed.flatten(1).norm(dim=1) for name, record in records.items()}
    usual = median(torch.stack([values.quantile(0.9) for values in norms.values()]))
    return {name: (values > factor * usual) & (usual > 0) for name, values in norms.items()}
