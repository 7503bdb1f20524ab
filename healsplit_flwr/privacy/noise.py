"""The two mechanisms by which anything is released, and what they cost. No other module draws noise.

A release's cost is its *mu*: its sensitivity over its noise's deviation. It is (mu ** 2 / 2)-zCDP, so
squared mus add up (Bun and Steinke, 2016). OpenDP draws whole numbers exactly, from a secure generator.
"""

import math
from collections.abc import Mapping
from functools import lru_cache

import torch
from opendp import combinators, domains, measurements, metrics, mod
from torch import Tensor

mod.enable_features("contrib")  # OpenDP files nearly all of its mechanisms under this name.

MOST_KEYS = 4096
"""That one person may have a part in, in a selection."""
_STEPS = 2**24
"""A sum is counted in whole steps, so many to its sensitivity."""
_SLACK = 1.0001
"""Covers the rounding of the floats in which a sum was computed."""
_SELECTION_DELTA = 0.01
"""The part of delta that is kept for one selection."""
_LARGEST_COUNT = 2.0**62


def with_noise(exact: Tensor, sensitivity: float, mu: float) -> Tensor:
    """`sensitivity` bounds the Euclidean length of the change when one person is added or removed."""
    step, size = sensitivity / _STEPS, exact.numel()
    counts = (exact.double().flatten() / step).nan_to_num(0).clamp(-_LARGEST_COUNT, _LARGEST_COUNT).round()
    space = domains.vector_domain(domains.atom_domain(T="i64")), metrics.l2_distance(T=float)
    noised = measurements.make_gaussian(*space, _distance(size) / mu)(counts.long().numpy())
    return (torch.tensor(noised, dtype=torch.float64) * step).float().view(exact.shape)


def select(weights: Mapping[str, float], mu: float, delta: float) -> list[str]:
    """The keys that many people share, heaviest first, where the possible keys are not known beforehand.

    One person's weights are positive, have a Euclidean length of 1 at most, and go to `MOST_KEYS` at most.
    """
    space = (
        domains.map_domain(domains.atom_domain(T=str), domains.atom_domain(T="i64")),
        metrics.l02inf_distance(metrics.absolute_distance(T=float)),
    )
    distance = _distance(MOST_KEYS)

    def mechanism(deviations: float) -> mod.Measurement:
        threshold = math.ceil(distance * (1 + deviations / mu))
        return measurements.make_gaussian_threshold(*space, distance / mu, threshold)

    safe = next(
        each
        for each in (mechanism(tenths / 10) for tenths in range(50, 200))
        if each.map((MOST_KEYS, distance, distance))[1] <= _SELECTION_DELTA * delta
    )
    noised = safe({key: math.ceil(weight * _STEPS) for key, weight in weights.items()})
    return sorted(noised, key=lambda key: (-noised[key], key))


def epsilon_of(mu: float, delta: float) -> float:
    """What releases guarantee together, if their squared mus add up to the square of `mu`."""
    space = domains.atom_domain(T=float, nan=False), metrics.absolute_distance(T=float)
    profile = combinators.make_zCDP_to_approxDP(measurements.make_gaussian(*space, 1 / mu)).map(1.0)
    return float(profile.epsilon((1 - _SELECTION_DELTA) * delta))


@lru_cache
def mu_of(epsilon: float, delta: float) -> float:
    """The most that may be spent within `epsilon`."""
    low, high = 0.0, math.sqrt(2 * epsilon)
    while high - low > 1e-6 * high:
        middle = (low + high) / 2
        low, high = (middle, high) if epsilon_of(middle, delta) <= epsilon else (low, middle)
    return low


def _distance(size: int) -> float:
    """The sensitivity in steps. Rounding may move each of `size` values by one more."""
    return _STEPS * _SLACK + math.sqrt(size)
