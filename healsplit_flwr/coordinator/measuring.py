"""Scoring the global model on the data that the ServerApp holds."""

import copy
from functools import partial

from torch import nn

from healsplit_flwr.attacks.samples import Backdoor
from healsplit_flwr.coordinator.plan import Plan
from healsplit_flwr.models import Halves
from healsplit_flwr.reporting.scores import classification, ratio
from healsplit_flwr.split.evaluation import confusion_matrix
from healsplit_flwr.support.compute import find_device, place


def measure(plan: Plan, halves: Halves) -> dict[str, float | None]:
    dataset, classes = plan.dataset, len(plan.task.classes)
    assert dataset
    model = place(
        copy.deepcopy(nn.Sequential(halves.client, halves.server)), find_device(plan.settings.device)
    )
    test = dataset.subset(dataset.test)
    scores = classification(confusion_matrix(model, test, classes).numpy())
    validation = confusion_matrix(model, dataset.subset(dataset.validation), classes)
    scores["validation_accuracy"] = classification(validation.numpy())["accuracy"]
    for attack in plan.cast.attacks if plan.cast else ():
        if isinstance(attack, Backdoor):
            others = dataset.subset(dataset.test[test.labels != attack.target])
            answers = confusion_matrix(
                model, others, classes, transform=partial(attack.stamp, task=plan.task)
            )
            scores["attack_success_rate"] = ratio(int(answers[:, attack.target].sum()), len(others))
    return scores
