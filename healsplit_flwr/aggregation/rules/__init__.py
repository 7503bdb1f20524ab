"""The baseline aggregation rules, as pure functions of a round's updates."""

from healsplit_flwr.aggregation.rules.base import Aggregate, Rule, Updates
from healsplit_flwr.aggregation.rules.registry import RULES, build_rule

__all__ = ["RULES", "Aggregate", "Rule", "Updates", "build_rule"]
