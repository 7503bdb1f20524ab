"""What `healsplit check` reports about the data."""

from dataclasses import dataclass

import numpy as np

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.leaks import copy_warnings
from healsplit_flwr.data.loading import assemble
from healsplit_flwr.data.registry import read_catalog
from healsplit_flwr.data.source import Unreadable, first_few


@dataclass(frozen=True)
class Inspection:
    dataset: Dataset
    """The readable samples: what a run with `skip-unreadable` would use."""
    unreadable: tuple[Unreadable, ...]
    warnings: tuple[str, ...]


def inspect_dataset(settings: DataSettings, progress: bool = False) -> Inspection:
    """Read the files afresh and report every bad image. Only data that cannot be listed raises an error."""
    catalog = read_catalog(settings, progress)
    dataset = assemble(catalog, settings, progress)
    warnings = [*dataset.notes, *copy_warnings(dataset)]
    classes = np.array(dataset.task.classes)

    def absent(labels: np.ndarray) -> np.ndarray:
        return np.bincount(labels, minlength=len(classes)) == 0

    empty = absent(dataset.labels)
    warnings += [
        f"The class {name!r} has no readable {kind_of(dataset.task).noun}."
        for name in classes[empty].tolist()
    ]
    own_test = "test" in catalog.splits
    no_test = "None of the data's own can be read." if own_test else "Raise test-ratio or add data."
    for name, indices, wanted, advice in (
        ("validation", dataset.validation, settings.validation_ratio, "Raise validation-ratio or add data."),
        ("test", dataset.test, own_test or settings.test_ratio, no_test),
    ):
        if not len(indices):
            if wanted:
                warnings.append(f"There are no {name} samples. {advice}")
        elif lacking := classes[absent(dataset.labels[indices]) & ~empty].tolist():
            warnings.append(f"There are no {name} samples of {first_few(map(repr, lacking), 20)}.")
    return Inspection(dataset, dataset.skipped, tuple(warnings))
