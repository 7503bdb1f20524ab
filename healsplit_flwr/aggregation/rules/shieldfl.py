"""ShieldFL (Ma et al. 2022): its plaintext rule. The paper's encryption adds privacy, not robustness."""

from dataclasses import dataclass, replace

import numpy as np

from healsplit_flwr.aggregation.rules.base import Aggregate, Rule, State, Updates, average
from healsplit_flwr.aggregation.rules.options import require_positive
from healsplit_flwr.aggregation.rules.vectors import cosines, inverse, norms, weighted_sum

_ROUNDING = 1e-9


@dataclass(frozen=True, kw_only=True)
class ShieldFL(Rule):
    summary = "Weights unit updates by how far they point from the most suspect one (plaintext rule)"

    step: float | None = None
    """Scales the mean direction. By default, the median norm of the round's updates."""

    def __post_init__(self) -> None:
        if self.step is not None:
            require_positive("step", self.step)

    def combine(self, updates: Updates, state: State, seed: int) -> Aggregate:
        vectors, lengths = updates.vectors, norms(updates.vectors)
        moved = lengths > 0
        if not moved.any():
            return replace(average(updates, moved), state=dict(state))
        previous = state["direction"] if state else weighted_sum(vectors, inverse(lengths) / moved.sum())
        suspect = np.where(moved, cosines(vectors, lengths, previous), np.inf).argmin()
        confidence = 1 - cosines(vectors, lengths, vectors[suspect])
        # The suspect and its exact copies must weigh nothing, or their buffers would count as kept.
        confidence[~moved | (confidence < _ROUNDING)] = 0
        if not confidence.any():
            confidence = moved.astype(float)
        direction = weighted_sum(vectors, inverse(lengths) * confidence / confidence.sum())
        step = float(np.median(lengths[moved])) if self.step is None else self.step
        state = {"direction": direction.astype(vectors.dtype)}
        return Aggregate(step * direction, updates.shares(confidence), state, {"step": float(step)})
