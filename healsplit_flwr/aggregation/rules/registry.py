"""The rules by name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from healsplit_flwr.aggregation.rules.base import BoundedRule, Rule
from healsplit_flwr.aggregation.rules.bulyan import Bulyan
from healsplit_flwr.aggregation.rules.dnc import DnC
from healsplit_flwr.aggregation.rules.fedavg import FedAvg
from healsplit_flwr.aggregation.rules.feddmc import FedDMC
from healsplit_flwr.aggregation.rules.fltrust import FLTrust
from healsplit_flwr.aggregation.rules.krum import Krum, MultiKrum
from healsplit_flwr.aggregation.rules.median import Median
from healsplit_flwr.aggregation.rules.shieldfl import ShieldFL
from healsplit_flwr.aggregation.rules.sparsefed import SparseFed
from healsplit_flwr.aggregation.rules.trimmed_mean import TrimmedMean
from healsplit_flwr.errors import unknown_name
from healsplit_flwr.support.plugins import construct

RULES: dict[str, type[Rule]] = {
    "fedavg": FedAvg,
    "trimmed-mean": TrimmedMean,
    "median": Median,
    "sparsefed": SparseFed,
    "krum": Krum,
    "multi-krum": MultiKrum,
    "bulyan": Bulyan,
    "fltrust": FLTrust,
    "dnc": DnC,
    "feddmc": FedDMC,
    "shieldfl": ShieldFL,
}


def build_rule(name: str, options: Mapping[str, Any], *, clients: int, attackers: int) -> Rule:
    """Build and check a rule. Unless `options` say otherwise, it assumes `attackers`, as far as it can."""
    if name not in RULES:
        raise unknown_name("aggregation rule", name, RULES)
    rule = construct(RULES[name], options, name=name)
    if isinstance(rule, BoundedRule) and "attackers" not in options:
        rule = replace(rule, attackers=max(0, min(attackers, rule.most_attackers(clients))))
    rule.check(clients)
    return rule
