"""What the main server asks of a site, and what a site answers. The server may be hostile."""

from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from healsplit_flwr.errors import HealSplitError, shortened

LENGTHS = 96
"""Vectors' lengths are counted in so many bins."""
_LARGEST = 1e12


@dataclass(frozen=True)
class Request:
    """Public data for one exchange with one site."""

    step: str
    shares: dict[str, float] = field(default_factory=dict)
    """The statistics that are wanted, each with its share of the site's squared mu."""
    tensors: dict[str, Tensor] = field(default_factory=dict)


class Statistic(NamedTuple):
    """An exact sum. It is released with Gaussian noise of deviation sensitivity / (mu * sqrt(share))."""

    value: Tensor
    sensitivity: float
    """The most that its Euclidean length changes when one sample or patient is added or removed."""
    share: float


def shapes(request: Request, classes: int, width: int) -> dict[str, tuple[int, ...]]:
    """The shape of each statistic that is wanted. It refuses a bad request, without looking at any data."""
    known = {"directions": (width,), "lengths": (LENGTHS,), "counts": (classes,), "sums": (classes, width)}
    given = {"center": (width,), "weight": (classes, width), "bias": (classes,)}
    for name, share in request.shares.items():
        if name not in known or not 0 < share <= 1:
            raise HealSplitError(f"The main server asks for {shortened(name)}, at a share of {share}.")
    for name, tensor in request.tensors.items():
        if tensor.shape != given.get(name) or not (tensor.abs() <= _LARGEST).all():
            raise HealSplitError(f"The main server sent a malformed {shortened(name)}.")
    if "sums" in request.shares and "center" not in request.tensors:
        raise HealSplitError("The main server asks for sums, and sent no center.")
    return {name: known[name] for name in request.shares}
