"""SparseFed (Panda et al. 2022).

`top_k` is the HealSplit paper's. That paper's norm of 60 never binds on `cnn`, and the SparseFed authors'
code has 50,000 and 1.
"""

from dataclasses import dataclass

import numpy as np

from healsplit_flwr.aggregation.rules.base import Aggregate, Rule, State, Updates
from healsplit_flwr.aggregation.rules.options import require_count, require_fraction, require_positive
from healsplit_flwr.aggregation.rules.vectors import inverse, lowest, norms, weighted_sum


@dataclass(frozen=True, kw_only=True)
class SparseFed(Rule):
    summary = "Clips updates, applies the largest coordinates of their mean and carries over the rest"

    top_k: int = 30_000
    clip_norm: float | None = None
    """By default the round's median norm: no fixed one suits every model and round size."""
    momentum: float = 0.0

    def __post_init__(self) -> None:
        require_count("top-k", self.top_k)
        if self.clip_norm is not None:
            require_positive("clip-norm", self.clip_norm)
        require_fraction("momentum", self.momentum)

    def combine(self, updates: Updates, state: State, seed: int) -> Aggregate:
        lengths = norms(updates.vectors)
        bound = self.clip_norm or np.median(lengths)
        scales = np.minimum(1, bound * inverse(lengths))
        mean = weighted_sum(updates.vectors, scales / len(updates)).astype(updates.vectors.dtype)
        velocity = self.momentum * state.get("velocity", 0) + mean
        residual = state.get("residual", 0) + velocity
        applied = lowest(-np.abs(residual), min(self.top_k, len(residual)))
        delta = np.where(applied, residual, 0)
        residual[applied] = velocity[applied] = 0
        return Aggregate(
            delta,
            updates.shares(np.ones(len(updates))),
            {"velocity": velocity, "residual": residual},
            {"clipped_share": float(np.mean(lengths > bound))},
        )
