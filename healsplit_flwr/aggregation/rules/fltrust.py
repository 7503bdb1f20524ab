"""FLTrust (Cao et al. 2021).

The server's step size is 1, and if it trusts nobody the model stays put.
"""

from dataclasses import dataclass

import numpy as np

from healsplit_flwr.aggregation.rules.base import Aggregate, Rule, State, Updates, average
from healsplit_flwr.aggregation.rules.vectors import cosines, inverse, norms, weighted_sum
from healsplit_flwr.errors import HealSplitError


@dataclass(frozen=True, kw_only=True)
class FLTrust(Rule):
    summary = "Trusts updates as far as they agree with the server's own, trained on clean root samples"
    needs_reference = True

    def combine(self, updates: Updates, state: State, seed: int) -> Aggregate:
        if updates.reference is None:
            raise HealSplitError("FLTrust needs the server's own update. Set root-samples above 0.")
        lengths = norms(updates.vectors)
        trust = np.zeros(len(updates))
        if np.isfinite(updates.reference).all():  # A server whose own training diverged can vouch for nobody.
            trust = np.maximum(cosines(updates.vectors, lengths, updates.reference), 0)
        if not trust.any():
            return average(updates, trust)
        rescaling = norms(updates.reference[None]) * inverse(lengths)
        delta = weighted_sum(updates.vectors, rescaling * trust / trust.sum())
        return Aggregate(delta, updates.shares(trust))
