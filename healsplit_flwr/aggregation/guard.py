"""HealSplit's guarded average, for client halves and server replicas alike."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from healsplit_flwr.aggregation.layout import Layout, median
from healsplit_flwr.types import Weights

MIN_CLIENTS = 3
"""With fewer there is no majority to compare a client with."""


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
    start: Weights, contributions: Mapping[str, Contribution], layout: Layout, *, reject_factor: float
) -> tuple[Weights, dict[str, str]]:
    """Return the new weights, and the reason for each client that was rejected.

    Updates further than `reject_factor` median distances from the coordinate-wise median are rejected, the
    rest are clipped to one median distance, and buffers take the coordinate-wise median.
    """
    if not contributions:
        return start, {}
    names, parts = list(contributions), list(contributions.values())
    updates = layout.updates(start, [part.weights for part in parts])
    shares = torch.tensor([part.share for part in parts], dtype=updates.dtype)
    real = [row for row, part in enumerate(parts) if not part.synthetic] or list(range(len(parts)))
    rejected = {}
    if len(real) >= MIN_CLIENTS:
        center = median(updates[real])
        distances = (updates - center).double().norm(dim=1)
        typical = max(float(median(distances[real])), 1e-12)
        for row, (part, distance) in enumerate(zip(parts, distances.tolist(), strict=True)):
            lagging = float((updates[row] - center * min(1, part.work)).double().norm())
            if min(distance, lagging) > reject_factor * typical * max(1, part.work):
                rejected[names[row]] = f"{distance / typical:.1f} times as far from the median as is typical"
                shares[row] = 0
            elif distance > typical * part.reach:
                updates[row] = torch.lerp(center, updates[row], typical * part.reach / distance)
    buffers = layout.median_buffers([parts[row].weights for row in real if names[row] not in rejected])
    return start | layout.moved(start, (shares / shares.sum()) @ updates) | buffers, rejected
