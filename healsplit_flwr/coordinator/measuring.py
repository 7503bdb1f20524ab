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
from healsplit_flwr.reporting.folder import Line
from healsplit_flwr.reporting.scores import breakdown, classification, confusion_of, ratio
from healsplit_flwr.split.evaluation import answers
from healsplit_flwr.support.compute import find_device, place


@dataclass(frozen=True)
class Measured:
    metrics: dict[str, float | None]
    details: Line


def measure(plan: Plan, halves: Halves) -> Measured:
    dataset, classes, device = plan.dataset, len(plan.task.classes), find_device(plan.settings.device)
    assert dataset
    model = place(copy.deepcopy(nn.Sequential(halves.client, halves.server)), device)
    head = place(copy.deepcopy(halves.server), device) if halves.frozen else model
    given = np.zeros_like(dataset.labels)
    for rows in (dataset.test, dataset.validation):
        samples = dataset.subset(rows)
        given[rows] = answers(
            head, halves.frozen.encode(samples, device) if halves.frozen else samples
        ).numpy()
    test, validation = (
        confusion_of(dataset.labels[rows], given[rows], classes)
        for rows in (dataset.test, dataset.validation)
    )
    sites = {}
    for name, shard in plan.cast.shards.items() if plan.cast else ():
        rows = held_out_share(dataset, dataset.test, shard, plan.settings)
        sites[name] = int((given[rows] == dataset.labels[rows]).sum()), len(rows)
    measured = _measured(plan, test, validation, sites)
    for attack in plan.cast.attacks if plan.cast else ():
        if isinstance(attack, Backdoor):
            others = dataset.subset(dataset.test[dataset.labels[dataset.test] != attack.target])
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
