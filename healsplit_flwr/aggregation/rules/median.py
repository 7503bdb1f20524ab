"""Coordinate-wise median (Yin et al. 2018).

For even n it is the midpoint of the central two: the lower one alone would bias every round.
"""

from dataclasses import dataclass

import numpy as np

from healsplit_flwr.aggregation.rules.base import Aggregate, Rule, State, Updates
from healsplit_flwr.aggregation.rules.vectors import map_columns


@dataclass(frozen=True, kw_only=True)
class Median(Rule):
    summary = "Median of each coordinate"
    coordinate_wise = True

    def combine(self, updates: Updates, state: State, seed: int) -> Aggregate:
        delta = map_columns(updates.vectors, lambda block: np.median(block, axis=0))
        return Aggregate(delta, updates.shares(np.ones(len(updates))))
