"""HealSplit's guarded average, for client halves and server replicas alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import cycle

import torch
from torch import Tensor

from healsplit_flwr.aggregation.weights import (
    Block,
    WeightLayout,
    blocks_of,
    columns,
    from_blocks,
    median,
    weighted_mean,
)
from healsplit_flwr.config.server import MIN_CLIENTS
from healsplit_flwr.support.holding import map_at, staying
from healsplit_flwr.types import Weights

_BLOCK_VALUES = 2**21


@dataclass(frozen=True)
class Contribution:
    weights: Weights
    share: float
    """Its weight in the average, on any scale."""
    work: float = 1.0
    """Its samples over the median client's. With more it may move further, and with fewer lag behind."""
    reach: float = 1.0
    """Widens the distance to which it is clipped."""
    synthetic: bool = False
    """Trained on generated samples: it is measured against the others but sets no standard for them."""


def guarded_average(
    start: Weights,
    contributions: Mapping[str, Contribution],
    layout: WeightLayout,
    *,
    reject_factor: float | None,
) -> tuple[Weights, dict[str, str]]:
    """Return the new weights, and the reason for each client that was rejected.

    Updates further than `reject_factor` median distances from the coordinate-wise median are rejected, the
    rest are clipped to one median distance, and buffers take the coordinate-wise median. Without a
    factor, nothing is rejected or clipped.
    """
    if not contributions or not layout.parameters:
        return start, {}
    names, parts = list(contributions), list(contributions.values())
    real = [row for row, part in enumerate(parts) if not part.synthetic] or list(range(len(parts)))
    if reject_factor is None or len(real) < MIN_CLIENTS:
        rejected = _far_from_start(start, contributions, layout, reject_factor) if reject_factor else {}
        kept = [part for name, part in contributions.items() if name not in rejected]
        mean = weighted_mean(layout.parameters, [p.weights for p in kept], [p.share for p in kept])
        buffers = layout.median_buffers([p.weights for p in kept if not p.synthetic] or [kept[0].weights])
        return start | mean | buffers, rejected

    center, distances, lags = _distances(start, parts, real, layout)
    typical = max(float(median(distances[real])), 1e-12)
    rejected, kept, shares = {}, [], []
    for name, part, distance, lag in zip(names, parts, distances.tolist(), lags.tolist(), strict=True):
        if min(distance, lag) > reject_factor * typical * max(1, part.work):
            rejected[name] = f"{distance / typical:.1f} times as far from the median as is typical"
            continue
        # A clipped update lies between the update and the median, so it divides its share between them.
        own = min(1, typical * part.reach / distance) if distance else 1
        kept.append(part)
        shares.append(part.share * own)
    rest = sum(part.share for part in kept) - sum(shares)
    mean = weighted_mean(layout.parameters, [center, *(part.weights for part in kept)], [rest, *shares])
    buffers = layout.median_buffers([parts[row].weights for row in real if names[row] not in rejected])
    return start | mean | buffers, rejected


def _far_from_start(
    start: Weights, contributions: Mapping[str, Contribution], layout: WeightLayout, factor: float
) -> dict[str, str]:
    """Two clients have no median, so each update is measured against the shorter of theirs."""
    lengths = {
        name: float(layout.updates(start, [part.weights]).norm()) / part.work
        for name, part in contributions.items()
        if not part.synthetic
    }
    shortest = max(min(lengths.values(), default=0), 1e-12)
    return {
        name: f"{length / shortest:.1f} times as far from the start as the other trusted one"
        for name, length in lengths.items()
        if length > factor * shortest
    }


def _distances(
    start: Weights, parts: list[Contribution], real: list[int], layout: WeightLayout
) -> tuple[Weights, Tensor, Tensor]:
    """Return the median, and each client's distance from it and from its own `work` of the way there.

    Only a few columns of all clients' weights are in memory at a time, and their holders share the work.
    """
    shapes, trained = {name: start[name].shape for name in layout.parameters}, [p.weights for p in parts]
    behind = torch.tensor([1 - min(1.0, part.work) for part in parts])
    blocks = blocks_of(shapes, max(1, _BLOCK_VALUES // len(parts)))
    measure = partial(_measure, [staying(start), *trained], real, behind)
    middles, squares = zip(*map_at(cycle(trained), measure, blocks, threads=True), strict=True)
    distances, lags = torch.stack(squares).sum(0).sqrt()
    return staying(from_blocks(shapes, blocks, middles)), distances, lags


def _measure(everyone: list[Weights], real: list[int], behind: Tensor, block: Block) -> tuple[Tensor, Tensor]:
    """One block's median, and its part of the squared distances. The start is the first of `everyone`."""
    origin, *trained = columns(everyone, block)
    values = torch.stack(trained)
    middle = median(values[real])
    squared = values.sub_(middle).norm(dim=1).double().square()
    values.addr_(behind.to(values.dtype), middle - origin)
    return middle, torch.stack([squared, values.norm(dim=1).double().square()])
