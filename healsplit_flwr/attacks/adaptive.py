"""The attack that knows the detector and runs it on the colluders' own samples."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.attacks.base import Attack, AttackContext
from healsplit_flwr.attacks.optimized import ascend
from healsplit_flwr.attacks.samples import spread
from healsplit_flwr.attacks.surrogate import clean_record, surrogate
from healsplit_flwr.defense.detection.detector import RoundGraph
from healsplit_flwr.types import Record

_WITNESSES = 5
_BLENDS = (0.3, 0.45, 0.6, 1.0)
_NUDGES = (0.1, 0.3)
_PRICES = torch.logspace(-1, 4, 40)


@dataclass(kw_only=True)
class Adaptive(Attack):
    """The strength is how far it lets its mean TAS fall below that of its clean samples."""

    summary = "Raises the loss as far as it can while its TAS stays near that of clean samples"

    strength: float = 0.05

    def smashed(self, smashed: Tensor, labels: Tensor, context: AttackContext) -> tuple[Tensor, Tensor]:
        options = _options(smashed.detach(), labels, context)
        tried = Record(options.flatten(0, 1), labels.repeat(len(options)))
        tas = _graph(context).score("attacker", tried).tas.view(len(options), -1)
        harm = functional.cross_entropy(surrogate(context)(tried.smashed), tried.labels, reduction="none")
        chosen = options[
            affordable(harm.view_as(tas), tas[0] - tas, self.strength), torch.arange(len(labels))
        ]
        untouched = (chosen == smashed).flatten(1).all(1).view(-1, *[1] * (smashed.ndim - 1))
        return torch.where(untouched, smashed, chosen + (smashed - smashed.detach())), labels


def affordable(harm: Tensor, cost: Tensor, budget: float) -> Tensor:
    """Pick an option for each sample, from tables (options, samples), with a mean cost within `budget`.

    The price of cost rises until the most harmful picks are affordable. Option 0 is free.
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
