"""What a strategy could find out by following every reference that it holds."""

import gc
from types import FunctionType, ModuleType

import pytest

from healsplit_flwr.config import AttackSettings
from healsplit_flwr.coordinator.plan import Population
from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.simulation.clients import Simulation
from healsplit_flwr.strategy import SplitStrategy
from tests.helpers.local import run_locally

SETTINGS = {"clients": 5, "rounds": 1, "samples-per-round": 32, "attack": "lp", "root-samples": 20}


def reachable(start):
    seen, waiting = {}, [start]
    while waiting:
        if id(item := waiting.pop()) not in seen and not isinstance(item, type | ModuleType):
            seen[id(item)] = item
            is_function = isinstance(item, FunctionType)  # Its closure counts, and its module does not.
            waiting += [item.__closure__, item.__defaults__] if is_function else gc.get_referents(item)
    return seen.values()


def tells_the_truth(item):
    return isinstance(item, Population | Simulation | AttackSettings) or (
        isinstance(item, Dataset) and len(item.labels) > SETTINGS["root-samples"]
    )


@pytest.mark.parametrize(
    "strategy", ["healsplit", "fedavg", "fltrust", "flwr.serverapp.strategy:FedMedian", "oracle"]
)
def test_only_the_oracle_can_reach_the_truth(control, tmp_path, monkeypatch, strategy):
    found, aggregate = [], SplitStrategy.aggregate_train

    def searching(self, *arguments):
        found.append(any(map(tells_the_truth, reachable(self))))
        return aggregate(self, *arguments)

    monkeypatch.setattr(SplitStrategy, "aggregate_train", searching)
    run_locally(control, tmp_path, SETTINGS | {"strategy": strategy})
    assert found == [strategy == "oracle"]
