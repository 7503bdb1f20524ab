"""Samples to predict on, read as a run reads its own."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from healsplit_flwr.config.groups import Columns
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.kinds.table import Frame, Table
from healsplit_flwr.data.kinds.text import as_bytes
from healsplit_flwr.data.readers.folder import files_below
from healsplit_flwr.data.readers.images import UnreadableImage, is_image, read_image
from healsplit_flwr.data.readers.numbers import typed_columns
from healsplit_flwr.data.readers.records import Records, read_records
from healsplit_flwr.data.readers.rows import roles_of
from healsplit_flwr.data.source import first_few
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.types import Task

Report = Callable[[str], None]
Named = Iterator[tuple[str, Tensor]]


def read_unlabeled(path: Path, task: Task, columns: Columns, *, report: Report, warn: Report) -> Named:
    """Yield each stored sample with its name. What cannot be read is reported, and the rest goes on."""
    try:
        if task.kind == "image":
            yield from _images(path, task, report)
        elif task.kind == "tensor":
            yield from _arrays(path, task)
        else:
            yield from _rows(path, task, roles_of(columns), report, warn)
    except OSError as error:
        report(f"Cannot search {path}: {error.filename}: {error.strerror}.")


def _images(entry: Path, task: Task, report: Report) -> Named:
    """A file counts whatever its name. A folder is searched just as for training."""
    files = [path for path in files_below(entry) if is_image(path)] if entry.is_dir() else [entry]
    if not files:
        report(f"There are no images in {entry}.")
    for path in files:
        try:
            yield str(path), read_image(path, task)
        except UnreadableImage as error:
            report(str(error))


def _arrays(path: Path, task: Task) -> Named:
    example = kind_of(task).example(1)
    try:
        values = torch.from_numpy(np.load(path)).to(example.dtype)
    except (EOFError, TypeError, ValueError) as error:
        raise HealSplitError(f"{path} is no .npy file of numbers: {error}") from error
    if values.shape[1:] != example.shape[1:]:
        raise HealSplitError(
            f"{path} has the shape {tuple(values.shape)}. Give rows of {kind_of(task).description}."
        )
    return ((f"{path}:{row}", sample) for row, sample in enumerate(values))


def _rows(path: Path, task: Task, roles: dict[str, str], report: Report, warn: Report) -> Named:
    if isinstance(kind := kind_of(task), Table):
        found = read_records(path, list(kind.columns), fewest=1)
        values, causes = _table(found, kind, warn)
    else:
        found = read_records(path, [roles["text"]], fewest=1)
        texts = found.columns[roles["text"]]
        values = as_bytes(texts)
        causes = {row: "its text is empty" for row, text in enumerate(texts) if not text}
    for problem in found.bad:
        report(f"Cannot read {path}, line {problem.line}: {problem.cause}.")
    for row, line in enumerate(found.lines):
        if row in causes:
            report(f"Cannot read {path}, line {line}: {causes[row]}.")
        else:
            yield f"{path}:{line}", torch.from_numpy(values[row])


def _table(found: Records, kind: Table, warn: Report) -> tuple[np.ndarray, dict[int, str]]:
    if absent := [name for name in kind.columns if name not in found.columns]:
        warn(f"{found.path} lacks {first_few(absent)}, which count as gaps.")
    numeric = [name for name, column in kind.columns.items() if column.categories is None]
    given = {name: cells for name, cells in found.columns.items() if name in kind.columns}
    typed, causes = typed_columns(given, found.path, numeric)
    return kind.arrange(Frame(typed, len(found.lines))), causes
