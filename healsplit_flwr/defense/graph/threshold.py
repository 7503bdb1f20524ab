"""The adaptive threshold (Eq. 4-5)."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

_BINS = 200
_NARROWEST_KERNEL = 0.05
_SHALLOWEST_VALLEY = 0.01
NO_VALLEY = 0.5
"""With a single mode, flag the samples whose label has under half the support of the best one."""


def density(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eq. 4 on a grid over [0, 1], with Scott's bandwidth and the mass reflected at both ends."""
    bandwidth = max(float(scores.std()) * len(scores) ** -0.2, _NARROWEST_KERNEL)
    heights, edges = np.histogram(scores, _BINS, range=(0, 1), density=True)
    return (edges[:-1] + edges[1:]) / 2, gaussian_filter1d(heights, bandwidth * _BINS, mode="reflect")


def adaptive_threshold(scores: np.ndarray, rho: float) -> float:
    """Eq. 5: the deepest valley between two modes, but no more than the `rho` quantile."""
    if not len(scores):
        return 0.0
    grid, heights = density(scores)
    rim = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
    depth = rim - heights
    deepest = np.flatnonzero(depth == depth.max())  # An empty gap is flat: take its middle.
    valley = grid[deepest[len(deepest) // 2]] if depth.max() > _SHALLOWEST_VALLEY else NO_VALLEY
    return float(min(valley, np.quantile(scores, rho)))
