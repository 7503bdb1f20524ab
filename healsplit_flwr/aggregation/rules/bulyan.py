"""Bulyan (El Mhamdi, Guerraoui and Rouault 2018).

Flower's Bulyan strategy makes all its picks from one scoring, so its results differ.
"""

from dataclasses import dataclass

import numpy as np

from healsplit_flwr.aggregation.rules.base import Aggregate, BoundedRule, State, Updates
from healsplit_flwr.aggregation.rules.krum import krum_scores
from healsplit_flwr.aggregation.rules.vectors import map_columns, squared_distances


@dataclass(frozen=True, kw_only=True)
class Bulyan(BoundedRule):
    summary = "Repeated Krum, then the mean of the values nearest each coordinate's median"
    coordinate_wise = True
    fewest_clients = 3
    precondition = "clients >= 4 * attackers + 3"

    def most_attackers(self, clients: int) -> int:
        return (clients - 3) // 4

    def combine(self, updates: Updates, state: State, seed: int) -> Aggregate:
        chosen = self._choose(squared_distances(updates.vectors))
        delta = map_columns(updates.vectors, lambda block: self._mean_near_median(block[chosen]))
        return Aggregate(delta, updates.shares(chosen))

    def _choose(self, distances: np.ndarray) -> np.ndarray:
        """Mask the n - 2 * attackers winners of Krum, which scores the rest anew after every pick."""
        chosen = np.zeros(len(distances), dtype=bool)
        for _ in range(len(distances) - 2 * self.attackers):
            rest = np.flatnonzero(~chosen)
            chosen[rest[krum_scores(distances[np.ix_(rest, rest)], self.attackers).argmin()]] = True
        return chosen

    def _mean_near_median(self, values: np.ndarray) -> np.ndarray:
        order = np.argsort(np.abs(values - np.median(values, axis=0)), axis=0, kind="stable")
        return np.take_along_axis(values, order[: len(values) - 2 * self.attackers], axis=0).mean(axis=0)
