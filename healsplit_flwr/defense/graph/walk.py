"""Personalized PageRank (Eq. 3)."""

import numpy as np
from scipy import sparse

_FAINTEST = 1e-30
"""Dividing by less would overflow float32."""


def degrees(graph: sparse.csr_array) -> np.ndarray:
    """Weighted degrees, (nodes, 1). An isolated node gets 1, so that dividing by it is harmless."""
    total = graph.sum(axis=1)[:, None]
    return np.where(total > _FAINTEST, total, 1)


def pagerank(graph: sparse.csr_array, teleports: np.ndarray, *, damping: float, steps: int) -> np.ndarray:
    """Run one walk per column of `teleports` (nodes, walks) on a symmetric graph, all at once."""
    transition = (graph / degrees(graph).T).tocsr().astype(teleports.dtype) * damping
    restart = (1 - damping) * teleports
    ranks = teleports
    for _ in range(steps):
        ranks = transition @ ranks
        ranks += restart
    return ranks
