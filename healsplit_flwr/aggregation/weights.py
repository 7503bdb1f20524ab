"""Which entries of a state dict are learned, which are statistics, and which stay out of aggregation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle

import numpy as np
import torch
from torch import Tensor, nn

from healsplit_flwr.support.holding import call_at, map_at
from healsplit_flwr.types import Weights

MAX_MAGNITUDE = 1e12
"""Far above any trained value. Larger ones would overflow float32 as soon as they are squared and summed."""
Block = tuple[str, slice]
"""Some columns of one flattened entry."""
_MEAN_VALUES = 2**24
_LANES = 64
"""Blocks begin at multiples of this, so that vector instructions round as they do on a whole entry."""


@dataclass(frozen=True)
class WeightLayout:
    """Names of trainable parameters and floating-point buffers. Counters and frozen weights are neither."""

    parameters: tuple[str, ...]
    buffers: tuple[str, ...]

    @classmethod
    def of(cls, module: nn.Module, prefix: str = "") -> "WeightLayout":
        entries = module.state_dict(prefix=prefix, keep_vars=True).items()
        return cls(
            tuple(name for name, value in entries if value.requires_grad),
            tuple(
                n for n, value in entries if value.is_floating_point() and not isinstance(value, nn.Parameter)
            ),
        )

    def __add__(self, other: "WeightLayout") -> "WeightLayout":
        return WeightLayout(self.parameters + other.parameters, self.buffers + other.buffers)

    def vector(self, weights: Weights) -> Tensor:
        return torch.cat([weights[name].flatten() for name in self.parameters])

    def updates(self, start: Weights, trained: Sequence[Weights]) -> Tensor:
        """Each client's change to the parameters: (clients, parameters)."""
        return torch.stack([self.vector(weights) for weights in trained]).sub_(self.vector(start))

    def moved(self, start: Weights, delta: Tensor) -> Weights:
        """The parameters of `start` plus a flat update."""
        parts = delta.split([start[name].numel() for name in self.parameters])
        return {
            name: (start[name] + part.view_as(start[name])).to(start[name].dtype)
            for name, part in zip(self.parameters, parts, strict=True)
        }

    def mean(self, trained: Sequence[Weights], shares: Sequence[float]) -> Weights:
        """FedAvg of the parameters and buffers."""
        return weighted_mean(self.parameters + self.buffers, trained, shares)

    def mean_buffers(self, trained: Sequence[Weights], shares: Sequence[float]) -> Weights:
        return weighted_mean(self.buffers, trained, shares)

    def median_buffers(self, trained: Sequence[Weights]) -> Weights:
        buffers = map_at(trained, partial(_entries, self.buffers), trained)
        return {name: median(torch.stack([own[name] for own in buffers])) for name in self.buffers}


def weighted_mean(names: Sequence[str], trained: Sequence[Weights], shares: Sequence[float]) -> Weights:
    """The holders of the weights share the work, a block at a time."""
    shapes = call_at(trained[0], _shapes, names, trained[0])
    blocks = blocks_of(shapes, _LANES * max(1, _MEAN_VALUES // _LANES // len(trained)))
    return from_blocks(shapes, blocks, map_at(cycle(trained), partial(_mean, trained, shares), blocks))


def blocks_of(shapes: Mapping[str, torch.Size], width: int) -> list[Block]:
    return [
        (name, slice(at, at + width))
        for name, shape in shapes.items()
        for at in range(0, max(1, shape.numel()), width)
    ]


def columns(trained: Sequence[Weights], block: Block) -> list[Tensor]:
    """Each one's values in a block."""
    return map_at(trained, partial(_columns, block), trained)


def from_blocks(
    shapes: Mapping[str, torch.Size], blocks: Sequence[Block], parts: Iterable[Tensor]
) -> Weights:
    pieces: dict[str, list[Tensor]] = {name: [] for name in shapes}
    for (name, _), part in zip(blocks, parts, strict=True):
        pieces[name].append(part)
    return {name: torch.cat(pieces[name]).view(shape) for name, shape in shapes.items()}


def _mean(trained: Sequence[Weights], shares: Sequence[float], block: Block) -> Tensor:
    (first, *others), total = columns(trained, block), sum(shares)
    mean = first * (shares[0] / total)
    for values, share in zip(others, shares[1:], strict=True):
        mean.add_(values, alpha=share / total)
    return mean


def _columns(block: Block, weights: Weights) -> Tensor:
    return weights[block[0]].flatten()[block[1]]


def _shapes(names: Sequence[str], weights: Weights) -> dict[str, torch.Size]:
    return {name: weights[name].shape for name in names}


def _entries(names: Sequence[str], weights: Weights) -> Weights:
    return {name: weights[name].clone() for name in names}


def median(values: Tensor) -> Tensor:
    """The median along the first axis. For an even count `torch.median` would take the lower middle value."""
    ordered = torch.from_numpy(np.sort(values.numpy(), axis=0))  # Several times faster than torch's sort.
    return (ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2


def find_defect(weights: Weights, template: Weights) -> str | None:
    """Say why `weights` cannot stand in for `template`, or return None."""
    if len(weights.keys() - template.keys()) > 0:
        return "it holds arrays that the model does not have"
    for name, expected in template.items():
        if (value := weights.get(name)) is None:
            return f"{name} is missing"
        if value.shape != expected.shape:
            return f"{name} has shape {tuple(value.shape)}, not {tuple(expected.shape)}"
        if value.dtype != expected.dtype:
            return f"{name} has type {value.dtype}, not {expected.dtype}"
        if value.is_floating_point() and not (value.abs() <= MAX_MAGNITUDE).all():
            return f"{name} holds NaN, infinity or a value beyond {MAX_MAGNITUDE:g}"
        if name.endswith("running_var") and (value < 0).any():
            return f"{name} holds a negative variance"
    return None


def prefixed(weights: Weights, prefix: str) -> Weights:
    return {prefix + name: value for name, value in weights.items()}


def within(weights: Weights, prefix: str) -> Weights:
    """The entries under `prefix`, without it."""
    return {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}
