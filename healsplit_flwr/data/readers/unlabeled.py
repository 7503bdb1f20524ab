"""Samples to predict on, read as a run reads its own."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from healsplit_flwr.config.groups import Columns
from healsplit_flwr.data.cells import as_text
from healsplit_flwr.data.frames import Sheet, column_name
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.kinds.table import Table
from healsplit_flwr.data.kinds.text import as_bytes
from healsplit_flwr.data.readers.images import UnreadableImage, is_image, read_image
from healsplit_flwr.data.readers.tables import read_sheet, require_columns, require_distinct
from healsplit_flwr.data.readers.tree import files_below
from healsplit_flwr.data.source import called, place
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.types import Task

Report = Callable[[str], None]
Named = Iterator[tuple[str, Tensor]]


def read_unlabeled(
    path: Path | Sheet, task: Task, columns: Columns, *, report: Report, warn: Report
) -> Named:
    """Yield each stored sample with its name. What cannot be read is reported, and the rest goes on."""
    try:
        if isinstance(path, Sheet) or task.kind in ("text", "table"):
            yield from _rows(path, task, column_name(columns.text), report, warn)
        elif task.kind == "image":
            yield from _images(path, task, report)
        else:
            yield from _arrays(path, task)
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
        raise HealSplitError(f"{path} is no .npy file of numbers. Write one with numpy.save.") from error
    if values.shape[1:] != example.shape[1:]:
        raise HealSplitError(
            f"{path} has the shape {tuple(values.shape)}. Give rows of {kind_of(task).description}."
        )
    return ((f"{path}:{row}", sample) for row, sample in enumerate(values))


def _rows(data: Path | Sheet, task: Task, text: str, report: Report, warn: Report) -> Named:
    wanted = list(kind.columns) if isinstance(kind := kind_of(task), Table) else [text]
    sheet = data if isinstance(data, Sheet) else read_sheet(data, wanted)
    require_columns(sheet, wanted, "Name the columns as they were in the training.", every=False)
    require_distinct(sheet, wanted)
    cells = {name: sheet.cells[name].to_numpy() for name in wanted if name in sheet.cells}
    if isinstance(kind, Table):
        values, causes, warnings = kind.read_later(cells, called(sheet.path))
    else:
        values, warnings = as_bytes(texts := [*map(as_text, cells[text].tolist())]), []
        causes = {row: "its text is empty" for row, written in enumerate(texts) if not written}
    for warning in (*sheet.left_out, *warnings):
        warn(f"{called(sheet.path)}: {warning}")
    for problem in sheet.bad:
        report(f"Cannot read {place(sheet.path, problem.line)}: {problem.cause}.")
    for row, line in enumerate(sheet.cells.index):
        if row in causes:
            report(f"Cannot read {place(sheet.path, line)}: {causes[row]}.")
        else:
            yield line if isinstance(line, str) else f"{sheet.path}:{line}", torch.from_numpy(values[row])
