"""Which samples a run may still be scored on, whatever has become of its data.

A sample that is new to a run may be a trained one that was edited, or a copy of one. So a run is scored only
on the samples that it has held out at every reading of the data. Whoever holds the data keeps the ledger.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.data.identity import mixed
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.atomic import write_atomically


@dataclass(frozen=True)
class Ledger:
    digest: str
    """Of the data at the latest reading."""
    changed: bool
    """Whether any reading differed from the first."""
    held_out: tuple[int, ...]
    """A mark for each validation and test sample that no reading has lacked or trained on."""

    @staticmethod
    def begin(dataset: Dataset) -> "Ledger":
        return Ledger(dataset.digest, False, tuple(_marks(dataset).tolist()))

    def after(self, dataset: Dataset) -> "Ledger":
        """With one more reading."""
        if dataset.digest == self.digest:
            return self
        marks = _marks(dataset)
        return replace(
            self, digest=dataset.digest, changed=True, held_out=tuple(marks[self._has(marks)].tolist())
        )

    def unscored(self, dataset: Dataset) -> np.ndarray:
        """The rows of the validation and test samples that the run may have trained on."""
        rows = np.concatenate([dataset.validation, dataset.test])
        return rows[~self._has(_marks(dataset))] if self.changed else rows[:0]

    def _has(self, marks: np.ndarray) -> np.ndarray:
        return np.isin(marks, np.array(self.held_out, np.uint64))

    @property
    def warning(self) -> str:
        return (
            "The data has changed since this run began. Training goes on with the data as it is now, and the "
            f"scores use only the {len(self.held_out):,} samples that have been held out all along."
        )

    @staticmethod
    def read(path: Path) -> "Ledger | None":
        try:
            stored = json.loads(path.read_bytes())
            marks = np.frombuffer(bytes.fromhex(stored["held_out"]), "<u8")
            return Ledger(str(stored["digest"]), bool(stored["changed"]), tuple(marks.tolist()))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise HealSplitError(
                f"{path} is damaged. If the data is as it was when the run began, delete that file."
            ) from error

    def write(self, path: Path) -> None:
        marks = np.array(self.held_out, "<u8").tobytes().hex()
        write_atomically(path, json.dumps(vars(self) | {"held_out": marks}).encode())


def _marks(dataset: Dataset) -> np.ndarray:
    """Of the validation and then the test samples. A mark changes when a copy enters the training set."""
    known = dataset.identity
    assert known
    rows = np.concatenate([dataset.validation, dataset.test])
    contents, tested = known.contents[rows], np.arange(len(rows)) >= len(dataset.validation)
    # Rows of a table may repeat by nature. Such a row is scored as before, but no further copy of it is.
    which_copy = mixed(known.labels[rows], known.places[rows], known.copies[rows])
    return mixed(contents, tested, which_copy * np.isin(contents, known.contents[dataset.train]))
