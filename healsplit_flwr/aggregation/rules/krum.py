"""Krum and Multi-Krum (Blanchard et al. 2017).

Multi-Krum scores once and takes the plain mean, where Flower's MultiKrum weights by sample count.
"""

from dataclasses import dataclass

import numpy as np

from healsplit_flwr.aggregation.rules.base import Aggregate, BoundedRule, State, Updates, average
from healsplit_flwr.aggregation.rules.options import require_count
from healsplit_flwr.aggregation.rules.vectors import lowest, squared_distances
from healsplit_flwr.errors import HealSplitError


def krum_scores(distances: np.ndarray, attackers: int) -> np.ndarray:
    """Sum each update's squared distances (n, n) to its n - attackers - 2 nearest others."""
    neighbors = max(1, len(distances) - attackers - 2)
    return np.sort(distances, axis=1)[:, 1 : neighbors + 1].sum(axis=1)  # Column 0 is the update itself.


@dataclass(frozen=True, kw_only=True)
class Krum(BoundedRule):
    summary = "The one update that lies closest to its neighbors"
    fewest_clients = 3
    precondition = "clients >= 2 * attackers + 3"

    def most_attackers(self, clients: int) -> int:
        return (clients - 3) // 2

    def combine(self, updates: Updates, state: State, seed: int) -> Aggregate:
        scores = krum_scores(squared_distances(updates.vectors), self.attackers)
        return average(updates, lowest(scores, self._winners(len(updates))))

    def _winners(self, clients: int) -> int:
        return 1


@dataclass(frozen=True, kw_only=True)
class MultiKrum(Krum):
    summary = "Mean of the updates that lie closest to their neighbors"

    keep: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keep is not None:
            require_count("keep", self.keep)

    def check(self, clients: int) -> None:
        super().check(clients)
        if self.keep is not None and self.keep > clients:
            raise HealSplitError(
                f"MultiKrum cannot keep {self.keep} of {clients} clients. Lower the option keep."
            )

    def _winners(self, clients: int) -> int:
        return clients - self.attackers - 2 if self.keep is None else min(self.keep, clients)
