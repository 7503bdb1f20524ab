"""Whom a round trusts: whose samples judge the others', and how much each client weighs."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import nn

from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.defense.graph.scoring import ROOT, Probe
from healsplit_flwr.defense.graph.tas import FEWEST_WITNESSES
from healsplit_flwr.defense.screening.submission import Submission
from healsplit_flwr.defense.sites.camps import SIGNIFICANT
from healsplit_flwr.defense.sites.judge import Suspicion
from healsplit_flwr.defense.sites.root import PROBE, REFUTED, agreements
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Record

_HOPELESS = 0.9
_NEAR_THE_BEST = 0.7
_MOSTLY_AS_SENT = 0.2


@dataclass
class Trust:
    witnesses: list[str]
    """The clients whose samples may form the graph."""
    suspects: dict[str, Suspicion] = field(default_factory=dict)
    """Those that are known before any is compared with its peers."""
    root: Record | None = None


def among_peers(submissions: Mapping[str, Submission], settings: DefenseSettings) -> Trust:
    """All are witnesses, except those with clearly more corrupt samples than the third cleanest client.

    Their client halves have adapted to the noise, and fit nobody else's samples.
    """
    shares = {name: 1 - float(submission.sound.float().mean()) for name, submission in submissions.items()}
    hopeful = sorted(shares[name] for name in _sizable(submissions) if shares[name] < _HOPELESS) or [0.0]
    usual = min(hopeful[:FEWEST_WITNESSES][-1], statistics.median_low(hopeful))
    bar = min(_HOPELESS, usual + settings.min_excess)
    suspects = {
        name: Suspicion(f"{share:.0%} of its samples are corrupt")
        for name, share in shares.items()
        if share >= bar
    }
    return Trust([name for name in submissions if name not in suspects], suspects)


def from_root(
    trust: Trust,
    submissions: Mapping[str, Submission],
    root: Record,
    server_half: nn.Module,
    classes: int,
    *,
    seed: int,
) -> Trust:
    """The clients that agree best with the root are witnesses, and those that it contradicts are suspects."""
    probes = {
        name: submissions[name].record.take(submissions[name].sound_rows[:PROBE]) for name in trust.witnesses
    }
    found = agreements(probes, root, server_half, classes, seed=seed) if probes else {}
    suspects = dict(trust.suspects)
    for name, agreement in found.items():
        if agreement.overall < REFUTED:
            suspects[name] = Suspicion(
                "its labels disagree with the trusted samples", torch.ones(classes, dtype=torch.bool)
            )
        elif agreement.refuted.any():
            label = int(agreement.refuted.nonzero()[0])
            suspects[name] = Suspicion(
                f"its samples of class {label} disagree with the trusted ones", agreement.refuted
            )
    overall = {name: agreement.overall for name, agreement in found.items() if name not in suspects}
    bar = _NEAR_THE_BEST * max((overall[name] for name in _sizable(submissions) & overall.keys()), default=0)
    return Trust([name for name, value in overall.items() if value >= bar], suspects, root)


def dissenters(
    camps: Sequence[Sequence[str]],
    probes: Mapping[str, Probe],
    submissions: Mapping[str, Submission],
    before: Mapping[str, float],
    classes: int,
) -> dict[str, Suspicion]:
    """More suspects for tasks with few classes, where a wrong label often gets a fair score.

    They are the clients of a minority camp, until their labels are being corrected, and those whose labels
    match the best-supported class less often than random ones would.
    """
    names = [
        name
        for camp in camps[1:]
        for name in camp
        if (submissions[name].repairs.labels == submissions[name].sent.labels).float().mean()
        > _MOSTLY_AS_SENT
    ]
    for name, probe in probes.items():
        if probe.scores.votes is not None and (count := int(probe.scores.judged.sum())):
            hits, chance = int((probe.scores.votes.argmax(1) == probe.labels).sum()), 1 / classes
            # Last round's suspect must do better than chance to be cleared. If it were trusted for one round,
            # the model would learn its labels, and they would seem right from then on.
            if (
                hits
                < count * chance
                + (1 if before.get(name) == 0 else -SIGNIFICANT) * (count * chance * (1 - chance)) ** 0.5
            ):
                names.append(name)
    return dict.fromkeys(
        names, Suspicion("its labels run against its peers'", torch.ones(classes, dtype=torch.bool))
    )


def standard_setters(trust: Trust, submissions: Mapping[str, Submission]) -> set[str]:
    """The clients with which all are compared: those whose labels were not corrected, if there are enough.

    Corrected labels agree with the model even on hard samples. Beside them, honest labels would look bad.
    """
    untouched = {
        n for n in trust.witnesses if torch.equal(submissions[n].repairs.labels, submissions[n].sent.labels)
    }
    return untouched if len(untouched) >= FEWEST_WITNESSES else set(trust.witnesses)


def draw_panel(
    trust: Trust,
    submissions: Mapping[str, Submission],
    before: Mapping[str, float],
    settings: DefenseSettings,
    *,
    seed: int,
) -> dict[str, Record]:
    """The samples of the round's graph, by witness. `before` is each client's last allowance."""
    names = trust.witnesses
    drawn = [names[row] for row in torch.randperm(len(names), generator=generator(seed)).tolist()]
    # Last round's suspects and tiny clients are witnesses only if there are too few others.
    sizable = _sizable(submissions)
    drawn.sort(key=lambda name: (before.get(name) == 0, name not in sizable))
    witnesses = drawn[: settings.witnesses]
    quota = max(1, settings.pool_size // max(1, len(witnesses)))
    panel = {name: submissions[name].record.take(submissions[name].sound_rows[:quota]) for name in witnesses}
    return panel if trust.root is None else panel | {ROOT: trust.root}


def allowance(
    size: float, *, judged: float, before: float, suspect: bool, settings: DefenseSettings
) -> float:
    """How many median clients a client counts for. `size` and `judged` count its samples in that unit.

    A large site's weight at most doubles from `before`, and samples that nobody can judge add none.
    """
    earned = max(settings.weight_cap, 2 * before)
    return min(size, 1 if suspect else max(1, min(earned, judged, settings.max_size_ratio)))


def _sizable(submissions: Mapping[str, Submission]) -> set[str]:
    """The clients that others may be compared with. A tiny one could pick samples that look perfect."""
    typical = statistics.median(len(submission.sent) for submission in submissions.values())
    return {name for name, submission in submissions.items() if len(submission.sent) >= typical / 2}
