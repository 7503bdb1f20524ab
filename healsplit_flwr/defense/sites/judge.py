"""Naming the clients whose samples score clearly worse than the others'.

A client's excess is how far its mean score falls short of the usual one for the same labels, as a part of the
gap between a right and a wrong label's score. Tables are (clients, classes).
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from healsplit_flwr.aggregation.weights import median
from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.defense.graph.scoring import Probe
from healsplit_flwr.defense.graph.tas import FEWEST_SAMPLES, FEWEST_WITNESSES, Scores, masked_median

_MAD_TO_DEVIATION = 1.4826
_SMALLEST_GAP = 0.05
_SMALLEST_VARIANCE = 0.1
"""Of one sample's score. With less, one or two hard samples could make a tiny client a suspect."""
_MOSTLY = 0.5


@dataclass(frozen=True)
class Suspicion:
    reason: str
    condemned: Tensor | None = None
    """(classes,): the labels whose samples are all flagged, because most of them are poison."""
    searched: bool = True
    """Whether its samples are taken out for a low score."""
    rows: Tensor | None = None
    """A mask of its record: samples that are taken out in any case."""

    def besides(self, other: "Suspicion | None") -> "Suspicion":
        if other is None:
            return self
        condemned, rows = (
            first if second is None else second if first is None else first | second
            for first, second in ((self.condemned, other.condemned), (self.rows, other.rows))
        )
        return Suspicion(f"{other.reason}; {self.reason}", condemned, self.searched or other.searched, rows)


@dataclass(frozen=True)
class _Shortfall:
    """How far scores fall short of the peers', in units of the gap between a right and a wrong label."""

    by_class: Tensor
    counts: Tensor
    expected: Tensor
    """(classes,): the peers' mean score."""
    gap: Tensor
    variance: Tensor
    """Of one sample's shortfall."""
    peers: Tensor
    """(clients,): a mask of those with which all are compared."""

    @property
    def excess(self) -> Tensor:
        """(clients,): it estimates the poisoned share, on easy and on hard data alike."""
        excess = (self.by_class * self.counts).sum(1) / self.counts.sum(1)
        return excess - median(excess[self.peers])


def judge(
    probes: Mapping[str, Probe],
    classes: int,
    memory: dict[str, float],
    settings: DefenseSettings,
    *,
    peers: Collection[str],
    vectors: bool,
    allow_apart: bool,
) -> dict[str, Suspicion]:
    """Name the clients that stand out from `peers`, and add this round to each one's excess in `memory`."""
    names = [name for name, probe in probes.items() if probe.scores.judged.any()]
    standard = torch.tensor([name in peers for name in names])
    if standard.sum() < FEWEST_WITNESSES:
        return {}
    scores, labels = [probes[name].scores for name in names], [probes[name].labels for name in names]
    fits = [replace(found, tas=found.tas if found.fit is None else found.fit) for found in scores]
    # If the samples are plain vectors, an honest site with other patients or a missing column lies far from
    # the others. Then only the fit of its labels counts, and not its samples' isolation.
    shortfall = _measure(fits if vectors and allow_apart else scores, labels, standard, classes)
    excess, by_class = shortfall.excess, shortfall.by_class
    remembered = torch.tensor([memory.get(name, 0.0) for name in names])
    lasting = torch.lerp(excess.clamp(-1, 1), remembered, settings.memory)
    memory |= dict(zip(names, lasting.tolist(), strict=True))

    noise = shortfall.variance / shortfall.counts.sum(1)
    now = _stands_out(excess, noise, standard, settings.min_excess, settings.deviations)
    # A client sends much the same samples each round, so rounds are worth less than independent draws.
    for_long = _stands_out(lasting, noise / 2, standard, settings.min_excess / 2, settings.deviations)
    in_class = _stands_out_in_class(shortfall, settings)
    if allow_apart and in_class.any():
        # With an uneven mix of classes, a client's BatchNorm shifts its samples, which can isolate those of a
        # compact class. So a single class counts against a client only if its labels fit badly too.
        in_class &= _measure(fits, labels, standard, classes).by_class > settings.min_excess

    def about(share: Tensor) -> str:
        """The findings say how dirty a client is. A rougher figure beside theirs would only confuse."""
        return "too many" if allow_apart else f"about {share.clamp(max=1):.0%}"

    suspects = {}
    for row in (now | for_long | in_class.any(1)).nonzero()[:, 0].tolist():
        if now[row]:
            reason = f"{about(excess[row])} of its samples lack their peers' support"
        elif in_class[row].any():
            worst = int((by_class[row] * in_class[row]).argmax())
            reason = (
                f"{about(by_class[row, worst])} of its samples of class {worst} lack their peers' support"
            )
        else:
            reason = f"{about(lasting[row])} of its samples have lacked support over recent rounds"
        condemned = (in_class[row] & (by_class[row] > _MOSTLY)) | (excess[row] > _MOSTLY)
        suspects[names[row]] = Suspicion(reason, condemned)
    return suspects


def _measure(scores: Sequence[Scores], labels: Sequence[Tensor], peers: Tensor, classes: int) -> _Shortfall:
    tas = [found.tas[found.judged] for found in scores]
    declared = [row[found.judged] for row, found in zip(labels, scores, strict=True)]
    counts = torch.stack([torch.bincount(row, minlength=classes) for row in declared])
    sums = torch.stack([torch.bincount(y, s, minlength=classes) for y, s in zip(declared, tas, strict=True)])
    means = sums / counts.clamp_min(1)

    overall = median((sums.sum(1) / counts.sum(1))[peers])
    chance = median(torch.stack([found.chance[found.judged].mean() for found in scores])[peers])
    gap = (overall - chance).clamp_min(_SMALLEST_GAP)
    holds = (counts >= FEWEST_SAMPLES).T & peers
    expected = torch.where(holds.sum(1) >= FEWEST_WITNESSES, masked_median(means.T, holds), overall)
    variance = median(torch.stack([row.var(correction=0) for row in tas])[peers]).clamp_min(
        _SMALLEST_VARIANCE
    )
    return _Shortfall(
        (expected - means) / gap * (counts > 0), counts, expected, gap, variance / gap**2, peers
    )


def _stands_out_in_class(shortfall: _Shortfall, settings: DefenseSettings) -> Tensor:
    expected, holds = shortfall.expected, (shortfall.counts >= FEWEST_SAMPLES).T & shortfall.peers
    variance = torch.maximum(shortfall.variance, expected * (1 - expected) / shortfall.gap**2)
    noise = (variance / shortfall.counts.clamp_min(1)).sqrt()
    spread = masked_median(shortfall.by_class.abs().T, holds) * _MAD_TO_DEVIATION
    # In some class the few clients will agree closely by luck, so no spread is taken to be below the usual.
    spread = spread.clamp_min(masked_median(spread, holds.sum(1) >= FEWEST_WITNESSES))
    bar = (settings.deviations + 1) * torch.maximum(noise, spread)  # Stricter, as each class is a test.
    return shortfall.by_class > bar.clamp_min(2 * settings.min_excess)


def _stands_out(values: Tensor, variance: Tensor, peers: Tensor, least: float, deviations: float) -> Tensor:
    """Above the median by more than both the peers' spread and sampling noise can explain."""
    offsets = values - median(values[peers])
    spread = torch.maximum(median(offsets[peers].abs()) * _MAD_TO_DEVIATION, variance.sqrt())
    return offsets > (deviations * spread).clamp_min(least)
