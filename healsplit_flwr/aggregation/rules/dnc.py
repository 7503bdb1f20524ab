"""Divide and Conquer (Shejwalkar and Houmansadr 2021).

The number of clients to drop is rounded up, so with any attackers assumed it drops someone even when nobody
attacks. The defaults have not been checked against the paper. A survivor is certain only while `passes` times
that number is below n.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from healsplit_flwr.aggregation.rules.base import Aggregate, BoundedRule, State, Updates, average
from healsplit_flwr.aggregation.rules.options import require_count, require_positive
from healsplit_flwr.aggregation.rules.vectors import lowest, principal_scores, squared_distances


@dataclass(frozen=True, kw_only=True)
class DnC(BoundedRule):
    summary = "Drops the updates that stand out most along the main axis of random coordinates"
    precondition = "clients > ceil(filter-factor * attackers)"

    filter_factor: float = 1.0
    coordinates: int = 10_000
    passes: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("filter-factor", self.filter_factor)
        require_count("coordinates", self.coordinates)
        require_count("passes", self.passes)

    def most_attackers(self, clients: int) -> int:
        return (clients - 1) // self._exact_factor

    def combine(self, updates: Updates, state: State, seed: int) -> Aggregate:
        random = np.random.default_rng(seed)
        clients, size = updates.vectors.shape
        survivors = clients - math.ceil(self._exact_factor * self.attackers)
        kept = np.ones(clients, dtype=bool)
        for _ in range(self.passes):
            columns = random.choice(size, min(self.coordinates, size), replace=False)
            projection = principal_scores(squared_distances(updates.vectors[:, columns]), 1)
            kept &= lowest(projection[:, 0] ** 2, survivors)
        return average(updates, kept)

    @property
    def _exact_factor(self) -> Fraction:
        """In floating point 0.28 * 25 is just above 7, and would round up to 8."""
        return Fraction(str(self.filter_factor))
