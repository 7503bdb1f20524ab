"""The class list and the preprocessing that a data set and its settings imply."""

import unicodedata
from collections import Counter

import numpy as np

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.registry import find_source, read_catalog
from healsplit_flwr.data.source import Catalog, first_few
from healsplit_flwr.data.targets import require_classes
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.types import Task

MIN_SIZE = 28
_LUMA = (0.299, 0.587, 0.114)  # The weights with which Pillow turns color into gray.


def describe_task(settings: DataSettings, catalog: Catalog | None = None) -> Task:
    """Describe the task. Files are looked at only if nothing else names the classes."""
    source = find_source(settings.dataset)
    size = settings.image_size or source.size
    if size < MIN_SIZE:
        raise HealSplitError(f"image-size is {size}. Use {MIN_SIZE} to 1,024, or 0 for the data set's own.")
    given = tuple(unicodedata.normalize("NFC", name) for name in settings.classes)
    classes = given or source.classes or _classes_in(catalog or read_catalog(settings), settings)
    if source.kind != "image" and not given and all(name.isdecimal() for name in classes):
        classes = tuple(sorted(classes, key=int))  # So that the label 10 is the logit 10.
    if repeated := [name for name, count in Counter(classes).items() if count > 1]:
        raise HealSplitError(f"The setting classes names {first_few(repeated)} twice. List each class once.")
    if len(classes) < 2:
        raise HealSplitError(
            f"There is only one class, {classes[0]!r}, and a classifier needs two. "
            "Add another or, if other sites hold them, list all classes in the setting classes."
        )
    if source.kind != "image":
        return Task(classes, 0, 0, (), (), kind=source.kind)
    channels = settings.channels or len(source.mean)
    return Task(
        classes,
        channels,
        size,
        _adapt(source.mean, channels),
        _adapt(source.std, channels),
        settings.interpolation or "bilinear",
        gray_bits=settings.gray_bits,
    )


def class_ids(catalog: Catalog, task: Task) -> np.ndarray:
    ids = {name: index for index, name in enumerate(task.classes)}
    if outside := sorted(set(catalog.labels) - ids.keys()):
        row = catalog.labels.index(outside[0])
        where = f" (first in {catalog.names[row]!r})" if catalog.names else ""
        where = f" (first on line {catalog.lines[row]})" if catalog.lines else where
        names = [repr(outside[0]) + where, *map(repr, outside[1:])]
        raise HealSplitError(
            f"The data has labels that are not among the classes: {first_few(names)}. The classes are "
            f"{first_few(task.classes, 20)}. Correct the labels, or add them to the setting classes. "
            'If they are other names for these classes, say so under [labels], as in "own name" = "class".'
        )
    return np.array([ids[label] for label in catalog.labels], np.int64)


def _classes_in(catalog: Catalog, settings: DataSettings) -> tuple[str, ...]:
    if not catalog.declared_classes and settings.reading == "current":
        require_classes(catalog)
    classes = tuple(sorted({*catalog.labels, *catalog.declared_classes}))
    seen: dict[str, str] = {}
    for name in classes:
        if (other := seen.setdefault(name.casefold(), name)) != name:
            raise HealSplitError(
                f"The labels {other!r} and {name!r} differ only in letter case. Spell them alike or, "
                "if they are two classes, list every class in the setting classes."
            )
    return classes


def _adapt(values: tuple[float, ...], channels: int) -> tuple[float, ...]:
    if len(values) == channels:
        return values
    return values * 3 if channels == 3 else (round(float(np.dot(values, _LUMA)), 4),)
