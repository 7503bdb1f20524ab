"""FedDMC (Mu et al. 2024).

`components` and `min_cluster` follow the authors' code, which votes over the last ten rounds instead of
keeping a moving trust. At a `memory` of 0.5 the latest verdict alone would decide. Among ten clients it can
mistake a small honest group for noise.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.hierarchy import ClusterNode, linkage, to_tree
from scipy.spatial.distance import pdist, squareform

from healsplit_flwr.aggregation.rules.base import Aggregate, Rule, State, Updates, average
from healsplit_flwr.aggregation.rules.options import require_count, require_fraction
from healsplit_flwr.aggregation.rules.vectors import principal_scores, squared_distances

_NEUTRAL_TRUST = 0.5


@dataclass(frozen=True, kw_only=True)
class FedDMC(Rule):
    summary = "Clusters the updates and keeps clients that have mostly been in the majority cluster"
    fewest_clients = 2

    components: int = 10
    min_cluster: int = 3
    memory: float = 0.8

    def __post_init__(self) -> None:
        require_count("components", self.components)
        require_count("min-cluster", self.min_cluster)
        require_fraction("memory", self.memory)

    def combine(self, updates: Updates, state: State, seed: int) -> Aggregate:
        benign = np.zeros(len(updates))
        benign[self._majority(self._merge_tree(updates.vectors)).pre_order()] = 1
        known = state.get("trust", {})
        before = np.array([known.get(client, _NEUTRAL_TRUST) for client in updates.ids])
        trust = self.memory * before + (1 - self.memory) * benign
        return replace(
            average(updates, trust >= _NEUTRAL_TRUST),
            state={"trust": known | dict(zip(updates.ids, trust.tolist(), strict=True))},
        )

    def _merge_tree(self, vectors: np.ndarray) -> ClusterNode:
        distances = squared_distances(vectors)
        # n - 1 components preserve every distance, and projecting would only lose precision.
        if self.components >= len(vectors) - 1:
            return to_tree(linkage(squareform(np.sqrt(distances)), "ward"))
        return to_tree(linkage(pdist(principal_scores(distances, self.components)), "ward"))

    def _majority(self, node: ClusterNode) -> ClusterNode:
        """Shed small branches as noise, then take the child that holds most clients, if there is one."""
        half, noise = node.count // 2, 0
        while not node.is_leaf():
            larger, smaller = sorted((node.left, node.right), key=_precedence)
            if smaller.count >= self.min_cluster or noise >= half:
                return larger if larger.count > half else node
            noise += smaller.count
            node = larger
        return node


def _precedence(node: ClusterNode) -> tuple[int, int]:
    """Larger branches first. As in the other rules, a tie goes to the lowest id."""
    return -node.count, min(node.pre_order())
