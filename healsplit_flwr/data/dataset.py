"""A decoded data set with its training, validation and test samples."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from healsplit_flwr.config.renames import Renames
from healsplit_flwr.data.fingerprints import Fingerprints
from healsplit_flwr.data.identity import Identity
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.naming import Vocabulary, vocabulary
from healsplit_flwr.data.source import Unreadable
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.types import Task

UNKNOWN, NO_CLASS = -1, -2
"""A true label that is not given, and one that is none of the classes."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """All readable samples. Callers in one process share the arrays, and must not write to them."""

    task: Task
    values: Any
    """The stored samples, by row: for images, a memory map. Other kinds need `for_task` first."""
    labels: np.ndarray
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    sites: np.ndarray
    """Each sample's site, or "" if it has none."""
    skipped: tuple[Unreadable, ...] = ()
    names: Sequence[str] = ()
    true_labels: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    """What a user should know of how it was read."""
    identity: Identity | None = None
    keys: np.ndarray | None = None
    """They decide each sample's draws, and the order within each split. Without them, its position does."""
    reading: Sequence[str] = ()
    unarranged: Any = None
    """The `values` as the reader gave them, once `for_task` has put others in their place."""
    renames: Renames = ()
    written: Sequence[str] = ()
    """Each sample's label before the `renames`, if there are any."""

    @cached_property
    def vocabularies(self) -> dict[str, Vocabulary]:
        """Those of the sites with renames of their own, and under "" that of all others."""
        sites = {"", *(site for site, _, _ in self.renames)}
        return {site: vocabulary(self.task.classes, self.renames, site) for site in sorted(sites)}

    def speaker(self, index: int) -> str:
        """The key of the sample's vocabulary."""
        return str(self.sites[index]) if self.sites[index] in self.vocabularies else ""

    def class_name(self, index: int, label: int) -> str:
        """What the sample's site calls a class. Of several names, the sample's own comes first."""
        names, meanings = self.vocabularies[self.speaker(index)]
        own = self.written and meanings.get(self.written[index]) == label
        return self.written[index] if own else names[label]

    @cached_property
    def fingerprints(self) -> Fingerprints | None:
        return Fingerprints(self.identity) if self.identity else None

    @cached_property
    def digest(self) -> str:
        """Changes when a sample is edited, relabeled, moved, added or removed. Empty without identities."""
        if not (known := self.identity):
            return ""
        parts = known.contents, known.places, self.labels, self.train, self.validation, self.test
        return hashlib.sha256(b"".join(hashlib.sha256(part.tobytes()).digest() for part in parts)).hexdigest()

    @property
    def in_use(self) -> np.ndarray:
        """The samples of all splits, in an order that does not depend on the file's if they have keys."""
        rows = np.concatenate([self.train, self.validation, self.test])
        return np.sort(rows) if self.keys is None else rows

    def without(self, rows: ArrayLike) -> "Dataset":
        """These samples are in no split any more. All keep their rows."""
        train, validation, test = (p[~np.isin(p, rows)] for p in (self.train, self.validation, self.test))
        return replace(self, train=train, validation=validation, test=test)

    def name(self, index: int) -> str:
        """The sample's path as the user wrote it, or else its row. Bytes that are no text are spelled out."""
        return self.names[index].encode(errors="backslashreplace").decode() if self.names else str(index)

    def for_task(self, task: Task) -> "Dataset":
        """The same samples, normalized as the run's model needs them."""
        return _for_task(self, task)

    def whole(self) -> "Subset":
        """Every sample, whatever its split."""
        return self.subset(np.arange(len(self.labels)))

    def subset(self, indices: ArrayLike, *, contrast: float = 1.0) -> "Subset":
        indices = np.asarray(indices, np.int64)
        return Subset(self, indices, self.labels[indices], contrast)


@dataclass(frozen=True, eq=False)
class Subset:
    """Some samples of a data set, as `types.Samples`. It holds no samples of its own."""

    dataset: Dataset
    indices: np.ndarray
    labels: np.ndarray
    contrast: float = 1.0
    """Scales each pixel's distance from the data set's mean."""

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def fingerprint(self) -> str:
        """Changes with anything that `batch` returns. Empty for samples that are not in the cache."""
        source, task = getattr(self.dataset.values, "filename", None), self.dataset.task
        rows = hashlib.sha256(self.indices.tobytes() + self.labels.tobytes()).hexdigest()
        return f"{source} {rows} {task.mean} {task.std} {self.contrast}" if source else ""

    def stored(self, rows: Tensor) -> Tensor:
        """These samples before they are normalized."""
        return torch.from_numpy(np.asarray(self.dataset.values[self.indices[rows.cpu().numpy()]]))

    def batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        inputs = kind_of(self.dataset.task).prepare(self.stored(rows))
        return inputs if self.contrast == 1 else inputs * self.contrast, torch.from_numpy(
            self.labels[rows.cpu().numpy()]
        )

    def sketches(self) -> Tensor:
        return kind_of(self.dataset.task).sketches(map(self.stored, torch.arange(len(self)).split(256)))

    def detached(self) -> "Subset":
        """A copy in memory, through which the rest of the data set cannot be reached."""
        rows, none, source = np.arange(len(self)), np.empty(0, np.int64), self.dataset
        values, sites = np.array(source.values[self.indices]), source.sites[self.indices]
        return Dataset(source.task, values, self.labels, rows, none, none, sites).subset(rows)


@lru_cache(maxsize=2)  # A Ray worker plays many clients of one run.
def _for_task(dataset: Dataset, task: Task) -> Dataset:
    own, kind = dataset.task, kind_of(task)
    sized = task.kind != "image" or (own.channels, own.size) == (task.channels, task.size)
    if (own.classes, own.kind) != (task.classes, task.kind) or not sized:
        raise HealSplitError(f"The data is read as {own}, but the run needs {replace(task, backbone=None)}.")
    values = kind.arrange(dataset.values) if task.layout else dataset.values
    return replace(dataset, task=task, values=values, unarranged=dataset.values)
