"""A decoded data set with its training, validation and test samples."""

import hashlib
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.decoding import decode
from healsplit_flwr.data.images import normalize
from healsplit_flwr.data.registry import read_catalog
from healsplit_flwr.data.source import Catalog, Packed
from healsplit_flwr.data.splits import hold_out, number_groups
from healsplit_flwr.data.tasks import class_ids, describe_task
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.cache import cache_root
from healsplit_flwr.types import Task

_LISTED = 20


@dataclass(frozen=True)
class Unreadable:
    """An image that is missing or cannot be decoded. `line` is its line in the table that lists it."""

    path: Path
    line: int | None
    cause: str

    def __str__(self) -> str:
        return (f"line {self.line}: " if self.line else "") + f"{self.path}: {self.cause}"


@dataclass(frozen=True, eq=False)
class Dataset:
    """All readable samples. Callers in one process share the arrays, and must not write to them."""

    task: Task
    pixels: np.ndarray
    """Memory-mapped uint8 (samples, channels, size, size)."""
    labels: np.ndarray
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    sites: np.ndarray
    """Each sample's site, or "" if it has none."""
    skipped: tuple[Unreadable, ...] = ()

    def for_task(self, task: Task) -> "Dataset":
        """The same samples, normalized as the run's model needs them."""
        own = self.task
        if (own.classes, own.channels, own.size) != (task.classes, task.channels, task.size):
            raise HealSplitError(
                f"The data is read as {own}, but the run needs {replace(task, backbone=None)}."
            )
        return replace(self, task=task)

    def subset(self, indices: ArrayLike, *, contrast: float = 1.0) -> "Subset":
        indices = np.asarray(indices, np.int64)
        return Subset(self, indices, self.labels[indices], contrast)


@dataclass(frozen=True, eq=False)
class Subset:
    """Some samples of a data set, as `types.Samples`. It holds no pixels of its own."""

    dataset: Dataset
    indices: np.ndarray
    labels: np.ndarray
    contrast: float = 1.0
    """Scales each pixel's distance from the data set's mean."""

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def fingerprint(self) -> str:
        """Changes with anything that `batch` returns. Empty for pixels that are not in the cache."""
        source, task = getattr(self.dataset.pixels, "filename", None), self.dataset.task
        rows = hashlib.sha256(self.indices.tobytes() + self.labels.tobytes()).hexdigest()
        return f"{source} {rows} {task.mean} {task.std} {self.contrast}" if source else ""

    def batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        chosen = self.indices[rows.cpu().numpy()]
        pixels = torch.from_numpy(np.asarray(self.dataset.pixels[chosen]))
        images = normalize(pixels, self.dataset.task).mul_(self.contrast)
        return images, torch.from_numpy(self.dataset.labels[chosen])

    def detached(self) -> "Subset":
        """A copy in memory, through which the rest of the data set cannot be reached."""
        rows, none, source = np.arange(len(self)), np.empty(0, np.int64), self.dataset
        pixels, sites = np.array(source.pixels[self.indices]), source.sites[self.indices]
        return Dataset(source.task, pixels, self.labels, rows, none, none, sites).subset(rows)


def load_dataset(settings: DataSettings, progress: bool = False) -> Dataset:
    """Load and split a data set. Repeated calls in a process do not look at the files again."""
    data_dir = str(Path(settings.data_dir).expanduser().absolute()) if settings.data_dir else ""
    slot = _slot(settings.only(DataSettings, data_dir=data_dir), cache_root())
    if not slot:
        dataset = assemble(read_catalog(settings, progress), settings, progress)
        _require_readable(dataset, settings.skip_unreadable)
        slot.append(dataset)
    return slot[0]


@lru_cache(maxsize=4)
def _slot(settings: DataSettings, cache: Path) -> list[Dataset]:
    """A place for the loaded data set. Caching the loader itself would make `progress` part of the key."""
    return []


def assemble(catalog: Catalog, settings: DataSettings, progress: bool) -> Dataset:
    """Decode and split a catalog's samples, leaving out the unreadable ones."""
    task = describe_task(settings, catalog)
    labels = class_ids(catalog, task)
    pixels, causes = decode(catalog, task, progress)
    count = len(labels)
    readable = np.delete(np.arange(count), list(causes))
    labels, groups = labels[readable], number_groups(catalog.groups, count)[readable]
    splits = np.array(catalog.splits or ["train"] * count)[readable]
    sites = np.array(catalog.sites or [""] * count)[readable]

    train, validation, test = (np.flatnonzero(splits == name) for name in ("train", "validation", "test"))
    if "test" not in catalog.splits:
        # Without the seed, so that what one run is tuned on is never what another is tested on.
        train, test = hold_out(train, labels, groups, settings.test_ratio, "test")
    if not len(validation):
        ratio = settings.validation_ratio
        train, validation = hold_out(train, labels, groups, ratio, settings.seed, "validation")
    return Dataset(task, pixels, labels, train, validation, test, sites, _locate(catalog, causes))


def _locate(catalog: Catalog, causes: dict[int, str]) -> tuple[Unreadable, ...]:
    if isinstance(catalog.images, Packed):
        return ()
    return tuple(
        Unreadable(catalog.images[index], catalog.lines[index] if catalog.lines else None, cause)
        for index, cause in causes.items()
    )


def _require_readable(dataset: Dataset, skip: bool) -> None:
    bad, good = len(dataset.skipped), len(dataset.labels)
    if good and (skip or not bad):
        return
    listing = [f"  {problem}" for problem in dataset.skipped[:_LISTED]]
    if bad > _LISTED:
        listing.append(f"  and {bad - _LISTED:,} more, which `healsplit check` lists")
    advice = (
        "Repair or remove them, or set skip-unreadable to leave them out."
        if good
        else "Check data-dir and the paths: skip-unreadable would leave nothing."
    )
    raise HealSplitError("\n".join([f"{bad:,} of {bad + good:,} images cannot be read:", *listing, advice]))
