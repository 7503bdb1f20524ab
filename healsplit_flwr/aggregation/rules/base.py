"""What goes into an aggregation rule and what comes out. A round has n clients and d parameters."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from healsplit_flwr.aggregation.rules.options import require_count
from healsplit_flwr.aggregation.rules.vectors import weighted_sum
from healsplit_flwr.errors import HealSplitError

State = dict[str, Any]
"""What a rule remembers between rounds, as plain values and arrays. Empty in the first round."""


@dataclass(frozen=True)
class Updates:
    ids: tuple[str, ...]
    vectors: np.ndarray
    """(n, d), finite, float32 or float64: each client's weights minus the global ones."""
    counts: np.ndarray
    """(n,): the samples behind each update."""
    reference: np.ndarray | None = None
    """(d,): the server's own update from its root samples."""

    def __len__(self) -> int:
        return len(self.ids)

    def sorted_by_id(self) -> "Updates":
        order = sorted(range(len(self)), key=self.ids.__getitem__)
        if order == list(range(len(self))):
            return self  # The vectors can take gigabytes, so copy only when needed.
        return Updates(tuple(sorted(self.ids)), self.vectors[order], self.counts[order], self.reference)

    def shares(self, weights: np.ndarray) -> dict[str, float]:
        """Name the clients of positive weight (n,), scaled to sum to 1."""
        total = weights.sum(dtype=np.float64)
        return {self.ids[row]: float(weights[row] / total) for row in np.flatnonzero(weights > 0)}


@dataclass(frozen=True)
class Aggregate:
    delta: np.ndarray
    """(d,), of the updates' type: what to add to the global weights. Zero when nobody is kept."""
    kept: dict[str, float]
    """The clients that count, each with its share. The shares sum to 1."""
    state: State = field(default_factory=dict)
    notes: dict[str, float] = field(default_factory=dict)


def average(updates: Updates, weights: np.ndarray) -> Aggregate:
    """Take the mean under `weights` (n,), which may be a mask and may be all zero."""
    total = weights.sum(dtype=np.float64)
    return Aggregate(weighted_sum(updates.vectors, weights / (total or 1)), updates.shares(weights))


@dataclass(frozen=True, kw_only=True)
class Rule(ABC):
    """A rule's fields are its options. It keeps nothing between calls and never modifies its inputs."""

    summary: ClassVar[str]
    coordinate_wise: ClassVar[bool] = False
    """Whether normalization buffers should take the kept clients' median instead of their mean."""
    needs_reference: ClassVar[bool] = False
    fewest_clients: ClassVar[int] = 1

    def check(self, clients: int) -> None:
        """Refuse a federation that the rule cannot serve."""
        if clients < self.fewest_clients:
            raise HealSplitError(
                f"{type(self).__name__} needs {self.fewest_clients} or more clients, not {clients}. "
                "Add clients or choose another strategy."
            )

    def __call__(self, updates: Updates, state: State, seed: int) -> Aggregate:
        """Aggregate one round. Clients can fail after `check`, so too few of them cost only this round."""
        if len(updates) < self.fewest_clients:
            nobody = average(updates, np.zeros(len(updates)))
            return replace(nobody, state=dict(state), notes={"too_few_clients": 1.0})
        result = self.combine(updates.sorted_by_id(), state, seed)
        return replace(result, delta=result.delta.astype(updates.vectors.dtype, copy=False))

    @abstractmethod
    def combine(self, updates: Updates, state: State, seed: int) -> Aggregate:
        """Aggregate at least `fewest_clients` updates, which are sorted by id."""


@dataclass(frozen=True, kw_only=True)
class BoundedRule(Rule):
    """A rule that must be told how many attackers to withstand."""

    precondition: ClassVar[str]

    attackers: int = 1

    def __post_init__(self) -> None:
        require_count("attackers", self.attackers, least=0)

    @abstractmethod
    def most_attackers(self, clients: int) -> int:
        """Solve `precondition` for the attackers."""

    def check(self, clients: int) -> None:
        super().check(clients)
        if self.attackers > (most := self.most_attackers(clients)):
            raise HealSplitError(
                f"{type(self).__name__} needs {self.precondition}, so {clients} clients allow attackers = "
                f"{most} at most, not {self.attackers}. Lower the option attackers or add clients."
            )

    def __call__(self, updates: Updates, state: State, seed: int) -> Aggregate:
        # Insisting on the precondition would let one client stop all training by failing every round.
        attackers = max(0, min(self.attackers, self.most_attackers(len(updates))))
        result = Rule.__call__(replace(self, attackers=attackers), updates, state, seed)
        return replace(result, notes=result.notes | {"assumed_attackers": float(attackers)})
