"""The topological anomaly score, TAS: how well other clients' samples bear out a sample's label.

It is 1 if no class fits better than the label, and near 0 for a wrong label or for noise.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.defense.graph.features import Shortener
from healsplit_flwr.defense.graph.neighbors import (
    Neighbors,
    among,
    mutual_graph,
    nearest,
    nearest_of_all,
    union_graph,
)
from healsplit_flwr.defense.graph.walk import degrees, pagerank

FEWEST_SAMPLES = 3
"""A client counts as holding a class, and is asked about it, from this many samples on."""
FEWEST_WITNESSES = 3
_SUPPORT_FLOOR = 0.05
_ISOLATION_POWER = 4


@dataclass(frozen=True)
class Pool:
    """The samples that form the graph. `owners` numbers their clients, the witnesses, from 0."""

    features: Tensor
    labels: Tensor
    owners: Tensor
    device: str = "cpu"
    """Where neighbors are searched."""
    root: int = -1
    """The owner of the trusted samples, if there are any. Towards a class's quorum it counts twice."""


@dataclass(frozen=True)
class Scores:
    """One value per sample."""

    tas: Tensor
    chance: Tensor
    """The score that the sample would get on average under another label."""
    judged: Tensor
    """False where too few witnesses hold the label. The score is then 1."""
    votes: Tensor | None = None
    """(samples, classes): the support for every class, which is 0 for one that too few witnesses hold."""
    fit: Tensor | None = None
    """The part of the score that concerns the label, without the sample's isolation."""


class Scorer(Protocol):
    def __call__(self, features: Tensor, labels: Tensor, owner: int) -> Scores:
        """Score one client's samples. `owner` is its number in the pool, or -1."""
        ...


class WitnessScorer:
    """One random walk restarts at each witness's samples of each class.

    A sample's support for a class is how strongly those walks reach it, as the median over witnesses.
    """

    def __init__(self, pool: Pool, classes: int, settings: DefenseSettings) -> None:
        self._pool, self._k = pool, settings.neighbors
        self._shortener = Shortener(pool.features)
        self._points = self._shortener.points(pool.features).to(pool.device)
        # Trusted samples may support each other.
        neighbors = self._nearest(pool.features, pool.owners.masked_fill(pool.owners == pool.root, -1))
        self._gamma, self._radii = neighbors.bandwidth(), neighbors.radii
        witnesses = int(pool.owners.max()) + 1
        walks = pool.labels * witnesses + pool.owners
        sizes = torch.bincount(walks, minlength=classes * witnesses)
        self._holds = sizes.view(classes, witnesses) >= FEWEST_SAMPLES
        teleports = torch.zeros(len(walks), len(sizes))
        teleports[torch.arange(len(walks)), walks] = 1 / sizes[walks]
        graph = union_graph(neighbors)
        ranks = pagerank(graph, teleports.numpy(), damping=settings.damping, steps=settings.walk_steps)
        # In these units a walk that has spread over the whole graph gives every node 1.
        self._density = (ranks / degrees(graph) * graph.sum()).astype(np.float32)

    def __call__(self, features: Tensor, labels: Tensor, owner: int) -> Scores:
        found = self._nearest(features, torch.full_like(labels, owner))
        edges = found.weights(self._gamma)
        reached = torch.from_numpy(edges @ self._density / degrees(edges)).float()

        others = torch.arange(self._holds.shape[1]) != owner
        holds = self._holds & others
        voices = others * (1 + (torch.arange(len(others)) == self._pool.root))
        vouched = (holds * voices).sum(1) >= min(FEWEST_WITNESSES, int(voices.sum()))
        support = masked_median(reached.view(len(labels), *holds.shape), holds) * vouched
        agreement = support / support.amax(1, keepdim=True).clamp_min(_SUPPORT_FLOOR)

        # An isolated sample scores less. From a closeness of 1 on, it is among some neighbor's own nearest.
        closeness = (self._radii[found.indices] + 1e-6) / (found.squared_distances + 1e-6)
        connection = closeness.amax(1).clamp(max=1) ** _ISOLATION_POWER
        declared = agreement.gather(1, labels[:, None])[:, 0]
        chance = (agreement.sum(1) - declared) / max(1, int(vouched.sum()) - 1)
        judged = vouched[labels]
        return Scores(
            torch.where(judged, declared * connection, 1), chance * connection, judged, support, declared
        )

    def _nearest(self, features: Tensor, owners: Tensor) -> Neighbors:
        """A client's own samples are never its neighbors: it could arrange them to support each other."""
        queries = self._shortener.queries(features)
        return nearest(queries, self._points, self._k, query_groups=owners, groups=self._pool.owners)


class UniformScorer:
    """Eq. 2-3 read literally: one walk on the mutual graph, which restarts anywhere and sees no label."""

    def __init__(self, pool: Pool, classes: int, settings: DefenseSettings) -> None:
        self._features, self._k = pool.features.to(pool.device), settings.neighbors
        self._damping = settings.damping
        neighbors = among(self._features, self._k)
        self._gamma, self._radii = neighbors.bandwidth(), neighbors.radii
        graph = mutual_graph(neighbors)
        teleports = np.ones((len(pool.labels), 1), np.float32)
        self._density = pagerank(graph, teleports, damping=self._damping, steps=settings.walk_steps)
        self._density /= degrees(graph)

    def __call__(self, features: Tensor, labels: Tensor, owner: int) -> Scores:
        found = nearest_of_all(features, self._features, self._k + 1)
        distances = found.squared_distances
        mutual = (distances > 1e-4) & (distances <= self._radii[found.indices] + 1e-5)  # Not with itself.
        inflow = torch.from_numpy(found.weights(self._gamma, mutual) @ self._density)[:, 0].float()
        tas = (self._damping * inflow + 1 - self._damping).clamp(max=1)
        return Scores(tas, torch.zeros_like(tas), torch.ones_like(labels, dtype=torch.bool))


def masked_median(values: Tensor, mask: Tensor) -> Tensor:
    """The median along the last axis of the entries that `mask` keeps, or 0 where it keeps none."""
    ordered = torch.from_numpy(np.sort(values.masked_fill(~mask, torch.inf).numpy(), axis=-1))
    counts = mask.sum(-1, keepdim=True).expand(*values.shape[:-1], 1)
    middle = ordered.gather(-1, (counts - 1).clamp_min(0) // 2) + ordered.gather(-1, counts // 2)
    return torch.where(counts > 0, middle / 2, 0)[..., 0]
