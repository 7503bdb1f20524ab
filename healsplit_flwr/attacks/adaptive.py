"""The attack that knows the detector and runs it on the colluders' own samples."""

from dataclasses import dataclass

import torch
from torch import Tensor

from healsplit_flwr.attacks.base import Attack, AttackContext
from healsplit_flwr.attacks.optimized import ascend
from healsplit_flwr.attacks.samples import spread
from healsplit_flwr.attacks.surrogate import clean_record, surrogate
from healsplit_flwr.defense.graph.scoring import RoundGraph
from healsplit_flwr.split.loss import task_loss
from healsplit_flwr.types import Record

_WITNESSES = 5
_BLENDS = (0.3, 0.45, 0.6, 1.0)
_NUDGES = (0.1, 0.3)
_GAINS = (0.7, 0.4, 0.2)
"""As parts of the size at which the defense calls a sample extreme."""
_PRICES = torch.logspace(-1, 4, 40)


@dataclass(kw_only=True)
class Adaptive(Attack):
    """The strength is how far it lets its mean TAS fall below that of its clean samples."""

    summary = "Raises the loss as far as it can while its TAS stays near that of clean samples"

    strength: float = 0.05

    def smashed(self, smashed: Tensor, labels: Tensor, context: AttackContext) -> tuple[Tensor, Tensor]:
        options = _options(smashed.detach(), labels, context)
        tried = Record(options.flatten(0, 1), labels.repeat(len(options)))
        gain = self._gain(context)
        tas = _scores(tried, gain, context).view(len(options), -1)
        cost = _scores(Record(options[0], labels), 1, context) - tas
        harm = task_loss(surrogate(context)(tried.smashed), tried.labels, per_sample=True)
        chosen = options[affordable(harm.view_as(tas), cost, self.strength), torch.arange(len(labels))]
        untouched = (chosen == smashed).flatten(1).all(1).view(-1, *[1] * (smashed.ndim - 1))
        chosen = torch.where(untouched, smashed, chosen + (smashed - smashed.detach()))
        return _amplified(chosen, gain, context), labels

    def _gain(self, context: AttackContext) -> float:
        """TAS all but ignores contrast, and BatchNorm does not. The gain may cost half of the budget."""
        if "gain" not in context.memo:
            clean = clean_record(context)
            least = _scores(clean, 1, context).mean() - self.strength / 2
            gains = (part * context.defense.extreme_norm for part in _GAINS)
            context.memo["gain"] = next(
                (gain for gain in gains if gain > 1 and _scores(clean, gain, context).mean() >= least), 1.0
            )
        return float(context.memo["gain"])


def affordable(harm: Tensor, cost: Tensor, budget: float) -> Tensor:
    """Pick an option for each sample, from tables (options, samples), with a mean cost within `budget`.

    The price of cost rises until the most harmful picks are affordable. Option 0 is the last resort.
    """
    for price in _PRICES:
        picks = (harm - price * cost.clamp_min(0)).argmax(0)
        if cost.gather(0, picks[None]).mean() <= budget:
            return picks
    return torch.zeros(harm.shape[1], dtype=torch.int64)


def _options(smashed: Tensor, labels: Tensor, context: AttackContext) -> Tensor:
    """The clean batch, adversarial nudges of it, and blends with samples of the next class."""
    clean, unit = clean_record(context), float(spread(smashed))
    fitting = clean.labels == (labels[:, None] + 1) % len(context.task.classes)
    partners = clean.smashed[torch.multinomial(fitting + 1e-9, 1, generator=context.rng)[:, 0]]
    nudges = [
        smashed
        + ascend(surrogate(context), smashed, labels, steps=5, rate=size * unit / 4, bound=size * unit)
        for size in _NUDGES
    ]
    return torch.stack([smashed, *nudges, *(smashed.lerp(partners, blend) for blend in _BLENDS)])


def _scores(record: Record, gain: float, context: AttackContext) -> Tensor:
    sent = Record(_amplified(record.smashed, gain, context), record.labels)
    return _graph(context).score("attacker", sent).tas


def _amplified(smashed: Tensor, gain: float, context: AttackContext) -> Tensor:
    """Raise the contrast around each channel's usual level."""
    level = clean_record(context).smashed.mean([0, *range(2, smashed.ndim)], keepdim=True)
    return smashed + (gain - 1) * (smashed - level)


def _graph(context: AttackContext) -> RoundGraph:
    if "graph" not in context.memo:
        clean = clean_record(context)
        parts = torch.arange(len(clean)).chunk(_WITNESSES)
        panel = {str(number): clean.take(rows) for number, rows in enumerate(parts)}
        classes = len(context.task.classes)
        context.memo["graph"] = RoundGraph(
            panel, surrogate(context), classes, context.defense, seed=context.shared_seed
        )
    return context.memo["graph"]
