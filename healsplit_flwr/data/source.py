"""What a data set's reader provides. Everything after that is common to all data sets."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.errors import HealSplitError

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
FRAME = ".frame"
"""The suffix of a DataFrame's copy in the cache."""


@dataclass(frozen=True)
class Packed:
    """Images that came in one array: uint8 (samples, channels, height, width), and its key in the cache."""

    pixels: np.ndarray
    key: str


@dataclass(frozen=True)
class Unreadable:
    """A file or a row that cannot be used. `line` is its line in the table that holds or lists it."""

    path: Path
    line: int | str | None
    """For a DataFrame, the row's index."""
    cause: str

    def __str__(self) -> str:
        if isinstance(self.line, str):
            return f"{place(self.path, self.line)}: {self.cause}"
        return (f"line {self.line}: " if self.line else "") + f"{self.path}: {self.cause}"


@dataclass(frozen=True)
class Loaded:
    """Samples of another kind than images, and the rows that were left out of the catalog."""

    values: Any
    skipped: Sequence[Unreadable] = ()


@dataclass(frozen=True)
class Catalog:
    """A data set's samples, in columns of equal length. A column that the data lacks is empty."""

    images: Sequence[Path] | Packed | Loaded
    labels: Sequence[str]
    splits: Sequence[str] = ()
    """Each is "train", "validation" or "test"."""
    groups: Sequence[str] = ()
    """Samples with the same non-empty group stay on one side of every split."""
    sites: Sequence[str] = ()
    lines: Sequence[int] = ()
    """Where each sample stands in the table that lists it."""
    names: Sequence[str] = ()
    """What the user calls each sample. Without them, it goes by its row."""
    true_labels: Sequence[str] = ()
    """For scoring the findings, and nothing else. Blank where unknown."""
    declared_classes: Sequence[str] = ()
    """Classes that exist even if no sample has them."""
    warnings: Sequence[str] = ()
    reading: Sequence[str] = ()
    """Sentences on what was read as what."""
    written: Sequence[str] = ()
    """The labels as the data has them, if the setting `labels` has renamed them."""


@dataclass(frozen=True)
class Source:
    """One row of `DATASETS`. The defaults suit photographs of unknown origin."""

    summary: str
    read: Callable[[DataSettings, bool], Catalog]
    """Takes the settings and whether to show progress."""
    classes: tuple[str, ...] = ()
    """Empty where the user's files name the classes."""
    size: int = 64
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    """One value per channel of the data; `std` likewise."""
    std: tuple[float, ...] = (0.25, 0.25, 0.25)
    kind: str = "image"
    read_separately: Callable[[DataSettings, bool], Catalog] | None = None
    """For a site's sums: no sample may bear on how another is read, or make the reading fail."""


def data_path(settings: DataSettings, expected: str) -> Path:
    """Return `data-dir` as an existing absolute path. `expected` says what it should name."""
    if not settings.data_dir:
        raise HealSplitError(f"The data set {settings.dataset!r} needs data-dir: set it to {expected}.")
    path = Path(settings.data_dir).expanduser().absolute()
    if not path.exists():
        raise HealSplitError(f"{path} does not exist. Set data-dir to {expected}.")
    return path


def visible(folder: Path) -> list[Path]:
    """List a folder in a fixed order, without what file managers and archivers leave in it."""
    litter = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
    found = (path for path in folder.iterdir() if path.name[0] != "." and path.name.lower() not in litter)
    return sorted(found, key=lambda path: path.name)


def called(path: Path | str) -> str:
    """A user knows nothing of a DataFrame's copy."""
    return (
        f"the DataFrame {Path(path).stem}".removesuffix(" data") if str(path).endswith(FRAME) else str(path)
    )


def place(path: Path, line: int | str | None) -> str:
    return called(path) + (f", row {line!r}" if isinstance(line, str) else f", line {line}" if line else "")


def row_error(path: Path, line: int | str | None, problem: str) -> HealSplitError:
    return HealSplitError(f"{place(path, line)}: {problem}.")


def first_few(items: Iterable[object], limit: int = 5) -> str:
    names = [str(item) for item in items]
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")
