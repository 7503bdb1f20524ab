"""Scoring the global model, on the data that the ServerApp holds or from the clients' counts."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor, nn

from healsplit_flwr.attacks.samples import Backdoor
from healsplit_flwr.coordinator.plan import Plan
from healsplit_flwr.data.partitions import held_out_share
from healsplit_flwr.models import Halves
from healsplit_flwr.runs.folder import Line
from healsplit_flwr.runs.scores import breakdown, chance_accuracy, classification, confusion_of, ratio
from healsplit_flwr.split.evaluation import answers
from healsplit_flwr.split.modes import mode_of
from healsplit_flwr.support.compute import find_device, place


@dataclass(frozen=True)
class Measured:
    metrics: dict[str, float | None]
    details: Line


def measure(plan: Plan, halves: Halves) -> Measured:
    dataset, classes, device = plan.dataset, len(plan.task.classes), find_device(plan.settings.device)
    assert dataset
    mode = mode_of(halves)
    trained = place(copy.deepcopy(nn.Sequential(mode.front, halves.server)), device)
    given = np.zeros_like(dataset.labels)
    for rows in (dataset.test, dataset.validation):
        given[rows] = answers(trained, mode.inputs(dataset.subset(rows), device)).numpy()
    test, validation = (
        confusion_of(dataset.labels[rows], given[rows], classes)
        for rows in (dataset.test, dataset.validation)
    )
    sites = {}
    for name, shard in plan.population.shards.items() if plan.population else ():
        rows = held_out_share(dataset, dataset.test, shard, plan.settings)
        sites[name] = int((given[rows] == dataset.labels[rows]).sum()), len(rows)
    measured = _measured(plan, test, validation, sites)
    measured.metrics["chance_accuracy"] = chance_accuracy(validation)
    for attack in plan.population.attacks if plan.population else ():
        if isinstance(attack, Backdoor):
            others = dataset.subset(dataset.test[dataset.labels[dataset.test] != attack.target])
            model = place(copy.deepcopy(nn.Sequential(halves.client, halves.server)), device)
            stamped = answers(model, others, transform=partial(attack.stamp, task=plan.task))
            measured.metrics["attack_success_rate"] = ratio(
                int((stamped == attack.target).sum()), len(others)
            )
    return measured


def pool_counts(plan: Plan, confusions: Mapping[str, Mapping[str, Tensor]]) -> Measured:
    nothing = np.zeros((len(plan.task.classes),) * 2, np.int64)
    test, validation = (
        sum((counts.numpy() for counts in confusions[split].values()), nothing)
        for split in ("test", "validation")
    )
    sites = {name: (int(counts.trace()), int(counts.sum())) for name, counts in confusions["test"].items()}
    return _measured(plan, test, validation, sites)


def _measured(
    plan: Plan, test: np.ndarray, validation: np.ndarray, sites: Mapping[str, tuple[int, int]]
) -> Measured:
    metrics = classification(test) | {"validation_accuracy": classification(validation)["accuracy"]}
    return Measured(metrics, breakdown(plan.task.classes, test, sites))
