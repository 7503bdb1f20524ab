"""What the main server asks of a site, and what a site answers. The server may be hostile."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from healsplit_flwr.errors import HealSplitError, shortened

OCTAVES = 41
"""Lengths are counted by the power of two, around 1."""
LEADS = torch.tensor([0.4, 1, 1.8, 3, 4.5, 7])
"""The edges of the bins in which the head's lead over its second choice is counted, in logits."""
_MOST_AXES = 32
_LARGEST = 1e12
_FRAME = ("center", "axes", "length")
_NEEDS = {
    "directions": (),
    "counts": (),
    "lengths": ("center",),
    "sums": ("center",),
    "spread": ("center", "probes"),
    "gradient": (*_FRAME, "weight", "bias"),
    "tally": ("weight", "bias", "common"),
    "confusion": ("weight", "bias", "sure"),
}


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
    """The most that it moves, in Euclidean distance, when one sample or patient is added or removed."""
    share: float


def axis_count(width: int) -> int:
    """So many directions of the features' spread are measured."""
    return min(width, _MOST_AXES)


def statistic_shapes(classes: int, width: int) -> dict[str, tuple[int, ...]]:
    return {
        "directions": (width,),
        "counts": (classes,),
        "lengths": (OCTAVES,),
        "sums": (classes, width),
        "spread": (axis_count(width), width),
        "gradient": (classes, width + 1),
        "tally": (2, len(LEADS) + 1, 2),
        "confusion": (classes, classes),
    }


def shapes(request: Request, classes: int, width: int) -> dict[str, tuple[int, ...]]:
    """The shape of each statistic that is wanted. It refuses a bad request, without looking at any data."""
    allowed: dict[str, tuple[int, ...]] = {
        **dict.fromkeys(("length", "common", "sure", "rate"), ()),
        **dict.fromkeys(("axes", "probes"), (axis_count(width), width)),
        "center": (width,),
        "weight": (classes, width),
        "bias": (classes,),
        "pattern": (classes, classes),
    }
    for name, tensor in request.tensors.items():
        fits = isinstance(tensor, Tensor) and tensor.is_floating_point() and tensor.shape == allowed.get(name)
        if not fits or not (tensor.double().abs() <= _LARGEST).all():
            raise HealSplitError(f"The main server's request has a malformed {shortened(name)}.")
    for name, share in request.shares.items():
        if name not in _NEEDS or not isinstance(share, int | float) or not 0 < share <= 1:
            raise HealSplitError(
                f"The main server asks for {shortened(name)} at a share of {shortened(share)}."
            )
        if missing := [needed for needed in _NEEDS[name] if needed not in request.tensors]:
            raise HealSplitError(f"The main server asks for {name!r} without sending {missing[0]!r}.")
    return {name: statistic_shapes(classes, width)[name] for name in request.shares}
