"""What can be checked of a sweep or a deployment before Flower starts."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from healsplit_flwr.attacks.registry import build_attacks
from healsplit_flwr.config import Settings
from healsplit_flwr.coordinator.model import fitted_to_model, needs_layout, prepare_model
from healsplit_flwr.coordinator.plan import Plan, check_names, choose_deployed, plan_deployment
from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.data.tasks import describe_task
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.hub.files import is_pretrained
from healsplit_flwr.support.compute import find_device


def check_cells(cells: Iterable[Settings]) -> None:
    """Check a sweep's names, attacks and data, and fetch, decode and encode each data set once."""
    encoded: dict[tuple[Any, ...], Settings] = {}
    loaded: dict[tuple[str, str, int, int], Dataset] = {}
    for settings in cells:
        check_names(settings)
        settings = fitted_to_model(settings)
        if (
            key := (settings.dataset, settings.data_dir, settings.image_size, settings.channels)
        ) not in loaded:
            loaded[key] = load_dataset(settings.for_clients(), progress=True)
        build_attacks(settings, prepare_model(settings).task if needs_layout(settings) else loaded[key].task)
        if is_pretrained(settings.model):
            encoded.setdefault((*key, settings.model, settings.cut, settings.unfreeze), settings)
    for (one, first), (other, second) in combinations(loaded.items(), 2):
        if {one[0], other[0]} == {"mnist", "fashion-mnist"} and np.array_equal(first.labels, second.labels):
            raise HealSplitError(
                "mnist and fashion-mnist would read the same files. Use MNIST/raw and FashionMNIST/raw."
            )
    for settings in encoded.values():
        start = prepare_model(settings)
        dataset = load_dataset(start.settings.for_clients()).for_task(start.task)
        start.mode.inputs(dataset.whole(), find_device(settings.device), progress=True)


def check_deployment(settings: Settings, sites: Sequence[str], *, progress: bool = False) -> Plan | None:
    """Before any site is asked. There is no plan yet if the model's input depends on their answers."""
    if not needs_layout(settings):
        return plan_deployment(settings, sites, progress=progress)
    choose_deployed(settings, sites)
    describe_task(settings.for_clients())
    return None
