"""Nearest neighbors and the weighted graph on them (Eq. 2)."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from healsplit_flwr.support.compute import in_parallel

_BLOCK = 1024


@dataclass(frozen=True)
class Neighbors:
    """For each query, its nearest points in order: (queries, k). A missing one is infinitely far."""

    indices: Tensor
    squared_distances: Tensor
    points: int

    @property
    def radii(self) -> Tensor:
        """The squared distance to the furthest neighbor."""
        return self.squared_distances.nan_to_num(posinf=0).amax(1)

    def bandwidth(self) -> float:
        """Eq. 2's gamma: 1 / (2 sigma^2), where sigma is the median length of an edge."""
        finite = self.squared_distances[self.squared_distances.isfinite()]
        return 1 / (2 * max(float(np.median(finite.numpy())), 1e-12)) if len(finite) else 1.0

    def weights(self, gamma: float, keep: Tensor | None = None) -> sparse.csr_array:
        """The Gaussian weight of each query's edges: (queries, points)."""
        values = torch.exp(-gamma * self.squared_distances)
        values = values if keep is None else values * keep
        queries, k = self.indices.shape
        parts = values.numpy().flatten(), self.indices.numpy().flatten(), np.arange(queries + 1) * k
        return sparse.csr_array(parts, shape=(queries, self.points))


def nearest(queries: Tensor, points: Tensor, k: int, *, query_groups: Tensor, groups: Tensor) -> Neighbors:
    """Find each query's `k` nearest points among those of other groups, on the device of `points`."""
    queries, query_groups, groups = (values.to(points.device) for values in (queries, query_groups, groups))
    lengths = points.square().sum(1)

    def search(part: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        block, own = part
        partial = torch.addmm(lengths, block, points.T, alpha=-2).masked_fill_(
            own[:, None] == groups, torch.inf
        )
        found = partial.topk(min(k, len(points)), largest=False)
        return found.indices, (found.values + block.square().sum(1, keepdim=True)).clamp_min(0)

    blocks = zip(queries.split(_BLOCK), query_groups.split(_BLOCK), strict=True)
    indices, distances = zip(*in_parallel(search, blocks), strict=True)
    return Neighbors(torch.cat(indices).cpu(), torch.cat(distances).cpu(), len(points))


def nearest_of_all(queries: Tensor, points: Tensor, k: int) -> Neighbors:
    return nearest(queries, points, k, query_groups=torch.zeros(len(queries)), groups=torch.ones(len(points)))


def among(points: Tensor, k: int) -> Neighbors:
    """Each point's neighbors among the rest."""
    groups = torch.arange(len(points))
    return nearest(points, points, k, query_groups=groups, groups=groups)


def mutual_graph(neighbors: Neighbors) -> sparse.csr_array:
    """Eq. 2: two points are joined when each is among the other's neighbors."""
    directed = neighbors.weights(neighbors.bandwidth())
    return directed.minimum(directed.T).tocsr()


def union_graph(neighbors: Neighbors) -> sparse.csr_array:
    """Two points are joined when either is among the other's neighbors."""
    directed = neighbors.weights(neighbors.bandwidth())
    return directed.maximum(directed.T).tocsr()
