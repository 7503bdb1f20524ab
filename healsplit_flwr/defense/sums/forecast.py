"""What the noise will cost, from public sizes alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from healsplit_flwr.defense.sums.trust import base_weights

_LEAST_WIDTH = 384
"""Narrower features gain nothing, since the noise on the counts then weighs as much."""
_POINTS = 30
"""The accuracy that is lost, over the squared noise. It was fitted to runs on images, texts and tables."""
_TOO_MANY_POINTS = 10


@dataclass(frozen=True)
class Forecast:
    noise: float
    """The noise on a usual class's mean, in lengths of a sample, if the whole budget went to it."""
    cost: str
    """A sentence for the user."""
    too_small: bool


def forecast(sizes: Sequence[int], mus: Sequence[float], classes: int, width: int) -> Forecast:
    """`sizes` counts each site's samples, or its patients."""
    counts, budgets = torch.tensor(sizes).float().clamp_min(1), torch.tensor(mus).float()
    weights = base_weights(counts, budgets)
    noise = float(classes * max(width, _LEAST_WIDTH) ** 0.5 * (weights / budgets).norm() / (weights @ counts))
    points = _POINTS * noise**2
    amount = "less than 2" if points < 2 else f"roughly {points:.0f}" if points < 30 else "30 or more"
    return Forecast(noise, f"The noise will cost {amount} points of accuracy.", points > _TOO_MANY_POINTS)
