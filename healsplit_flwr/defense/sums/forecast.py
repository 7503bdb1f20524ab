"""What the noise will cost, from public sizes alone."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Forecast:
    noise: float
    """The noise on a usual class's mean, as a share of a sample's length."""
    cost: str
    """A sentence for the user."""
    too_small: bool


def forecast(sizes: Sequence[int], mus: Sequence[float], classes: int, width: int) -> Forecast:
    """`sizes` counts each site's samples, or its patients."""
    noise = classes * (width * sum(mu**-2 for mu in mus)) ** 0.5 / max(1, sum(sizes))
    return Forecast(noise, f"The noise on a class's mean is {noise:.0%} of a sample's length.", noise > 0.5)
