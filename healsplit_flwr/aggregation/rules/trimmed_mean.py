"""Trimmed mean (Yin et al. 2018)."""

from dataclasses import dataclass

import numpy as np

from healsplit_flwr.aggregation.rules.base import Aggregate, BoundedRule, State, Updates
from healsplit_flwr.aggregation.rules.vectors import map_columns


@dataclass(frozen=True, kw_only=True)
class TrimmedMean(BoundedRule):
    """Trims a count from each side, not a share, which could round to one value too few."""

    summary = "Mean of each coordinate without its highest and lowest values"
    coordinate_wise = True
    precondition = "clients > 2 * attackers"

    def most_attackers(self, clients: int) -> int:
        return (clients - 1) // 2

    def combine(self, updates: Updates, state: State, seed: int) -> Aggregate:
        middle = slice(self.attackers, len(updates) - self.attackers)
        delta = map_columns(updates.vectors, lambda block: np.sort(block, axis=0)[middle].mean(axis=0))
        return Aggregate(delta, updates.shares(np.ones(len(updates))))
