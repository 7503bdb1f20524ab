"""FedAvg (McMahan et al. 2017)."""

from dataclasses import dataclass

from healsplit_flwr.aggregation.rules.base import Aggregate, Rule, State, Updates, average


@dataclass(frozen=True, kw_only=True)
class FedAvg(Rule):
    summary = "Mean weighted by sample count; no defense"

    def combine(self, updates: Updates, state: State, seed: int) -> Aggregate:
        return average(updates, updates.counts)
