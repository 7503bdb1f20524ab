"""Judging clients against their peers. Tables are (clients, classes)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from healsplit_flwr.aggregation.layout import median
from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.defense.detection.tas import FEWEST_SAMPLES, FEWEST_WITNESSES, Scores, masked_median

_MAD_TO_DEVIATION = 1.4826
_SMALLEST_GAP = 0.05
_SMALLEST_VARIANCE = 0.1
"""Keeps one or two hard samples from convicting a tiny client."""
_MOSTLY = 0.5


@dataclass(frozen=True)
class Suspicion:
    reason: str
    condemned: Tensor
    """(classes,): labels under which so much is poison that the rest cannot be trusted either."""


class History:
    """What the judge remembers of each client."""

    def __init__(self) -> None:
        self.rounds = 0
        self.excess: dict[str, float] = {}
        """A moving average of the share of its samples that looked poisoned."""
        self.trust: dict[str, float] = {}
        """How many median clients it counted for in its latest round; 0 if it was a suspect."""

    def state_dict(self) -> dict[str, Any]:
        return {"rounds": self.rounds, "excess": dict(self.excess), "trust": dict(self.trust)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.rounds, self.excess, self.trust = state["rounds"], dict(state["excess"]), dict(state["trust"])


def judge(
    scores: Mapping[str, Scores],
    labels: Mapping[str, Tensor],
    classes: int,
    history: History,
    settings: DefenseSettings,
) -> dict[str, Suspicion]:
    """Name the clients that stand out, and add this round to `history`.

    A client's excess is how far its scores fall short of its peers' for the same labels, in units of the gap
    between a right and a wrong label. It estimates the poisoned share on easy and on hard data alike.
    """
    names = [name for name in scores if scores[name].judged.any()]
    if len(names) < FEWEST_WITNESSES:
        return {}
    tas = [scores[name].tas[scores[name].judged] for name in names]
    declared = [labels[name][scores[name].judged] for name in names]
    counts = torch.stack([torch.bincount(row, minlength=classes) for row in declared])
    sums = torch.stack([torch.bincount(y, s, minlength=classes) for y, s in zip(declared, tas, strict=True)])
    sizes, means = counts.sum(1), sums / counts.clamp_min(1)

    overall = median(sums.sum(1) / sizes)
    chance = median(torch.stack([scores[name].chance[scores[name].judged].mean() for name in names]))
    gap = (overall - chance).clamp_min(_SMALLEST_GAP)
    holds = (counts >= FEWEST_SAMPLES).T
    expected = torch.where(holds.sum(1) >= FEWEST_WITNESSES, masked_median(means.T, holds), overall)
    by_class = (expected - means) / gap * (counts > 0)
    excess = (by_class * counts).sum(1) / sizes
    excess -= median(excess)
    remembered = torch.tensor([history.excess.get(name, 0.0) for name in names])
    lasting = torch.lerp(excess.clamp(-1, 1), remembered, settings.memory)
    history.excess |= dict(zip(names, lasting.tolist(), strict=True))

    variance = (
        median(torch.stack([row.var(correction=0) for row in tas])).clamp_min(_SMALLEST_VARIANCE) / gap**2
    )
    now = _stands_out(excess, variance / sizes, settings.min_excess, settings.deviations)
    # A client sends much the same samples each round, so rounds are worth less than independent draws.
    for_long = _stands_out(lasting, variance / sizes / 2, settings.min_excess / 2, settings.deviations)
    class_noise = torch.maximum(variance, expected * (1 - expected) / gap**2) / counts.clamp_min(1)
    class_spread = masked_median(by_class.abs().T, holds) * _MAD_TO_DEVIATION
    # Among so many classes, one's few clients agree closely by luck. The typical class sets a floor.
    class_spread = class_spread.clamp_min(masked_median(class_spread, holds.sum(1) >= FEWEST_WITNESSES))
    bar = (settings.deviations + 1) * torch.maximum(class_noise.sqrt(), class_spread)  # One test per class.
    in_class = by_class > bar.clamp_min(2 * settings.min_excess)

    suspects = {}
    for row in (now | for_long | in_class.any(1)).nonzero()[:, 0].tolist():
        if now[row]:
            reason = f"about {excess[row].clamp(max=1):.0%} of its samples lack their peers' support"
        elif in_class[row].any():
            worst = int((by_class[row] * in_class[row]).argmax())
            share = by_class[row, worst].clamp(max=1)
            reason = f"about {share:.0%} of its samples of class {worst} lack their peers' support"
        else:
            reason = f"about {lasting[row]:.0%} of its samples have lacked support over recent rounds"
        condemned = (in_class[row] & (by_class[row] > _MOSTLY)) | (excess[row] > _MOSTLY)
        suspects[names[row]] = Suspicion(reason, condemned)
    return suspects


def _stands_out(values: Tensor, variance: Tensor, least: float, deviations: float) -> Tensor:
    """Above the median by more than both the peers' spread and sampling noise can explain."""
    offsets = values - median(values)
    spread = torch.maximum(median(offsets.abs()) * _MAD_TO_DEVIATION, variance.sqrt())
    return offsets > (deviations * spread).clamp_min(least)
