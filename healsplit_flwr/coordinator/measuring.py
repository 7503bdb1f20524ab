"""Scoring the global model, on the data that the ServerApp holds or from the clients' counts."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor, nn

from healsplit_flwr.attacks.samples import Backdoor
from healsplit_flwr.coordinator.plan import Plan
from healsplit_flwr.data.loading import patients
from healsplit_flwr.data.partitions import held_out_share
from healsplit_flwr.models import Halves
from healsplit_flwr.runs.assessment import Predictions, assess
from healsplit_flwr.runs.decisions import NAMES
from healsplit_flwr.runs.folder import Line
from healsplit_flwr.runs.scores import breakdown, chance_accuracy, classification, ratio
from healsplit_flwr.split.evaluation import probabilities
from healsplit_flwr.split.modes import mode_of
from healsplit_flwr.support.compute import find_device, place


@dataclass(frozen=True)
class Measured:
    metrics: Line
    details: Line


def measure(plan: Plan, halves: Halves) -> Measured:
    dataset, classes, device = plan.dataset, len(plan.task.classes), find_device(plan.settings.device)
    assert dataset
    mode = mode_of(halves)
    trained = place(copy.deepcopy(nn.Sequential(mode.front, halves.server)), device)

    def predicted(rows: np.ndarray) -> Predictions:
        found = probabilities(trained, mode.inputs(dataset.subset(rows), device))
        return Predictions(found.reshape(len(rows), classes), dataset.labels[rows], patients(dataset, rows))

    test, validation, sites = predicted(dataset.test), predicted(dataset.validation), {}
    places = np.zeros(len(dataset.labels), int)
    places[dataset.test] = np.arange(len(dataset.test))
    for name, shard in plan.population.shards.items() if plan.population else ():
        sites[name] = test.take(places[held_out_share(dataset, dataset.test, shard, plan.settings)])
    assessment = assess(
        test, validation, sites, plan.task.classes, positive_name=plan.settings.positive_class
    )
    counts = {n: (int((p.argmax(1) == labels).sum()), len(labels)) for n, (p, labels, _) in sites.items()}
    measured = _measured(plan, test.confusion, validation.confusion, counts, assessment)
    measured.metrics["chance_accuracy"] = chance_accuracy(validation.confusion)
    for attack in plan.population.attacks if plan.population else ():
        if isinstance(attack, Backdoor):
            others = dataset.subset(dataset.test[dataset.labels[dataset.test] != attack.target])
            model = place(copy.deepcopy(nn.Sequential(halves.client, halves.server)), device)
            stamped = probabilities(model, others, transform=partial(attack.stamp, task=plan.task)).argmax(1)
            measured.metrics["attack_success_rate"] = ratio(
                int((stamped == attack.target).sum()), len(others)
            )
    return measured


def pool_counts(plan: Plan, confusions: Mapping[str, Mapping[str, Tensor]], assessment: Line) -> Measured:
    """`assessment` is empty if the main server saw no probabilities."""
    nothing = np.zeros((len(plan.task.classes),) * 2, np.int64)
    test, validation = (
        sum((counts.numpy() for counts in confusions[split].values()), nothing)
        for split in ("test", "validation")
    )
    sites = {name: (int(counts.trace()), int(counts.sum())) for name, counts in confusions["test"].items()}
    return _measured(plan, test, validation, sites, assessment)


def _measured(
    plan: Plan,
    test: np.ndarray,
    validation: np.ndarray,
    sites: Mapping[str, tuple[int, int]],
    assessment: Line,
) -> Measured:
    metrics = classification(test) | {"validation_accuracy": classification(validation)["accuracy"]}
    metrics |= dict.fromkeys(NAMES) | assessment.get("metrics", {})
    details = breakdown(plan.task.classes, test, sites) | assessment.get("details", {})
    for name, scores in assessment.get("sites", {}).items():
        details["sites"][name] |= scores
    return Measured(metrics, details)
