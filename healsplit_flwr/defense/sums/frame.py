"""The coordinates in which the head is trained: centered, of about unit length, and evened out.

They change only how quickly the head learns. The head itself stays linear in the features.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.defense.sums.requests import OCTAVES, axis_count
from healsplit_flwr.defense.sums.summaries import CONSTANT
from healsplit_flwr.support.seeds import generator

_LEAST_LEVEL = 0.003
"""Directions with less of the variance are never evened out. That would only magnify their noise."""
_HIDDEN_TOP = (0.018, 0.035)
"""The variance that is assumed of the widest direction, where the noise or too few probes hide it."""
_BY_SEPARATION = 0.085
"""Classes that lie far apart need smaller steps. This part of a mean's square counts as variance."""
_LEAD = 3.0
"""A class's mean starts with at most this lead in logits. With more, most gradients would vanish."""


@dataclass
class Frame:
    center: Tensor
    axes: Tensor
    """(axes, width): a sample loses its projection on each of these. They are shorter than 1."""
    length: Tensor
    """Of a usual sample after that."""
    top: Tensor
    """The variance that is left in the widest direction. It bounds the size of a step."""

    def evened(self, vectors: Tensor) -> Tensor:
        return (vectors - vectors @ self.axes.T @ self.axes) / self.length

    def linear(self, head: Tensor) -> dict[str, Tensor]:
        """From (classes, width + 1) in this frame, with the biases last, to a layer on the features."""
        weight = self.evened(head[:, :-1])
        return {"weight": weight, "bias": head[:, -1] - weight @ self.center}

    def step(self, gradient: Tensor) -> Tensor:
        """A gradient over the curvature of the widest direction, and of the biases."""
        return torch.cat([gradient[:, :-1] / self.top, gradient[:, -1:] / CONSTANT], 1)


def probes(width: int) -> Tensor:
    """(axes, width): random directions at right angles."""
    return torch.linalg.qr(torch.randn(width, axis_count(width), generator=generator(0, "probes"))).Q.T


def usual_length(lengths: Tensor) -> Tensor:
    """From the noised counts of lengths: their geometric mean, around the fullest bin."""
    middle = int(functional.avg_pool1d(lengths[None] + lengths.roll(1)[None], 2, 1).argmax())
    near = torch.arange(max(0, middle - 1), min(OCTAVES, middle + 2))
    counts = lengths[near].clamp_min(1e-6)
    return (counts @ near.float() / counts.sum() - OCTAVES // 2).exp2()


def fit_frame(center: Tensor, length: Tensor, spread: Tensor, noise: float) -> Frame:
    """`spread` is that statistic's mean, and `noise` the deviation of each of its values."""
    _, values, directions = torch.linalg.svd(spread, full_matrices=False)
    count, width = spread.shape
    # Noise alone gives singular values up to this edge.
    variances = (values.square() - (noise * (width**0.5 + count**0.5)) ** 2).clamp_min(0).sqrt()
    # A direction is evened out no further than to where its noise lies, or the unmeasured directions do.
    level = noise * width**0.5 / 2 + max(_LEAST_LEVEL, float(variances[-1]) * (count < width))
    kept = 1 / (1 + variances / level)
    left = variances @ kept + (1 - variances.sum()).clamp_min(level)
    axes = (1 - kept.sqrt()).sqrt()[:, None] * directions
    top = (level / left).clamp(*_HIDDEN_TOP).maximum(0.6 * level / left)
    return Frame(center, axes, length * left.sqrt(), top)


def first_head(frame: Frame, means: Tensor, counts: Tensor, noise: Tensor) -> tuple[Frame, Tensor]:
    """Discriminant analysis on the classes' means, which are given in the frame and around their own mean.

    `noise` is (classes,): the deviation of each mean's values before they were evened. The frame that is
    returned allows no larger steps than these classes bear.
    """
    prior = counts / counts.sum()
    directions = means.shape[1] - len(frame.axes) + (1 - frame.axes.square().sum(1)).square().sum()
    noise = directions * (noise / frame.length).square()
    squares = means.square().sum(1) - noise
    usual = (prior @ squares).clamp_min(1e-6)
    # A small class's square is mostly noise, and is drawn to the usual one.
    squares = usual + (squares - usual) * usual / (usual + noise)
    scale = (1 / frame.top).minimum(_LEAD * (len(means) - 1) / len(means) / usual)
    head = torch.cat([scale * means, (prior.log() - scale * squares)[:, None] / 2], 1)
    return replace(frame, top=frame.top.maximum(_BY_SEPARATION * usual)), head
