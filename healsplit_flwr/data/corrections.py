"""The findings that a user has accepted, applied to the loaded samples. No file of the data is changed."""

import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np

from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.data.readers.tables import NoHeader, Row, header_of, read_table, row_error
from healsplit_flwr.data.source import first_few, visible
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.issues import ISSUES
from healsplit_flwr.support.spreadsheet import from_cell

_YES = ("x", "yes", "y", "true", "1", "1.0", "ok", "accept", "accepted", "✓", "✔")
_NO = ("", "no", "n", "false", "0", "0.0", "-")
_LEFT_OUT = -1


def corrected(dataset: Dataset, path: Path) -> Dataset:
    """`path` is a table of findings with a column `accept`, or a folder of such tables."""
    indices = {_spelled(dataset.name(index)): index for index in range(len(dataset.labels))}
    decided: dict[int, int] = {}
    for table, row in _accepted(path):
        name = from_cell(row.cells["sample"])
        if (index := indices.get(_spelled(name))) is None:
            raise row_error(table, row.line, f"the data has no sample {name!r}. Remove the row or its mark")
        if decided.setdefault(index, label := _new_label(table, row, dataset)) != label:
            raise row_error(
                table, row.line, f"{name!r} is accepted twice, in different ways. Remove one mark"
            )
    labels = dataset.labels.copy()
    labels[list(decided)] = list(decided.values())
    train, validation, test = (
        p[labels[p] != _LEFT_OUT] for p in (dataset.train, dataset.validation, dataset.test)
    )
    dropped = int((labels == _LEFT_OUT).sum())
    note = f"The corrections relabel {len(decided) - dropped:,} samples, and leave out {dropped:,}."
    labels = np.where(labels == _LEFT_OUT, dataset.labels, labels)
    return replace(
        dataset, labels=labels, train=train, validation=validation, test=test, notes=(*dataset.notes, note)
    )


def _accepted(path: Path) -> list[tuple[Path, Row]]:
    try:
        tables = [p for p in visible(path) if p.suffix.lower() == ".csv"] if path.is_dir() else [path]
        marked = {table: rows for table in tables if (rows := _read(table)) is not None}
    except OSError as error:
        raise HealSplitError(f"Cannot read the corrections in {path}: {error.strerror}.") from error
    if not marked:
        raise HealSplitError(
            f"{path} has no column accept. Add one, mark the rows that you agree with by x, and save as CSV."
        )
    accepted = []
    for table, rows in marked.items():
        for row in rows:
            if (mark := row.cells["accept"].lower()) in _YES:
                accepted.append((table, row))
            elif mark not in _NO:
                raise row_error(table, row.line, f"accept is {mark!r}. Write x or yes, or leave it empty")
    return accepted


def _read(table: Path) -> list[Row] | None:
    """None for a table that nobody has marked."""
    columns = ("sample", "issue", "suggested_label", "accept")
    try:
        return read_table(table, columns, may_be_blank=columns, may_be_empty=True)
    except NoHeader:
        read_table(table, columns[:-1], may_be_blank=columns, may_be_empty=True)
    # Marks in a column of another name would silently count for nothing.
    if others := [
        name for name in header_of(table, columns[:-1]) if name not in (*columns, "label", "score")
    ]:
        raise HealSplitError(
            f"{table} has no column accept. If {others[0] or 'the last'!r} holds your marks, name it so."
        )
    return None


def _new_label(table: Path, row: Row, dataset: Dataset) -> int:
    """A suggestion counts under any issue, so that a user can keep an outlier by naming its class."""
    issue, classes = row.cells["issue"].lower(), dataset.task.classes
    suggested = unicodedata.normalize("NFC", from_cell(row.cells["suggested_label"]))
    if issue not in ISSUES:
        raise row_error(table, row.line, f"the issue {issue!r} is none of {', '.join(ISSUES)}")
    if issue != "label" and not suggested:
        return _LEFT_OUT
    alike = [name for name in classes if name.casefold() == suggested.casefold()]
    if suggested not in classes and len(alike) != 1:
        problem = f"the suggested label {suggested!r} is not a class. They are {first_few(classes, 20)}"
        raise row_error(table, row.line, problem)
    return classes.index(suggested if suggested in classes else alike[0])


def _spelled(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\\", "/")).strip()
