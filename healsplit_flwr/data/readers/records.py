"""Files of records, in any of the formats that people keep them in, as columns of text."""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

from healsplit_flwr.data.readers.tables import (
    HEADER_WITHIN,
    column_name,
    read_text,
    records,
    row_error,
    separated,
)
from healsplit_flwr.data.source import SPLIT_NAMES, Unreadable, first_few, visible
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.extras import import_extra

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx")
_Lines = Iterator[tuple[int, list[str] | str]]
"""Each record's line, with its cells or with why it has none. The header comes first."""


@dataclass
class Records:
    path: Path
    columns: dict[str, list[str]]
    lines: list[int] = field(default_factory=list)
    """Of a text file or a sheet, or the row of a Parquet file counted from 1."""
    bad: list[Unreadable] = field(default_factory=list)


def record_files(path: Path) -> list[tuple[Path, str]]:
    """A file, or a folder's files with the split that each one's name gives."""
    if not path.is_dir():
        return [(path, "")]
    files = [file for file in visible(path) if file.suffix.lower() in SUFFIXES and file.name[:2] != "~$"]
    named = [(file, split) for file in files if (split := _split_of(file))]
    if len(files) == 1 and not named:
        return [(files[0], "")]
    if "train" not in dict(named).values():
        found = f"It has {first_few(file.name for file in files)}" if files else "It has none"
        raise HealSplitError(
            f"{path} needs a file named train, and may have test and validation, ending in one of "
            f"{', '.join(SUFFIXES)}. {found}. Or set data-dir to one file."
        )
    return named


def read_records(path: Path, wanted: Collection[str], *, fewest: int) -> Records:
    """The header is the first line that names the most `wanted` columns, and at least `fewest`."""
    readers = {".jsonl": _json_lines, ".ndjson": _json_lines, ".parquet": _parquet, ".xlsx": _sheet}
    lines = readers.get(path.suffix.lower(), _text_lines)(path, set(wanted))
    line, names = next(lines, (1, []))
    header = [column_name(name) for name in names]
    if len(set(wanted) & set(header)) < fewest:
        raise HealSplitError(
            f"{path} has no column {first_few(repr(name) for name in wanted if name not in header)}. It has "
            f"{first_few(filter(None, header), 30) or 'none'}. Name yours in a setting such as columns.label."
        )
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise row_error(path, line, f"two columns are named {twice[0]!r}. Rename or remove one")
    found, columns = Records(path, {}), [list[str]() for _ in header]
    known: dict[str, str] = {}  # Equal cells share one string, or a million rows would take gigabytes.
    for line, cells in lines:
        if isinstance(cells, str) or any(cells[len(header) :]):
            cause = (
                cells if isinstance(cells, str) else "there are more values than columns; check the quotes"
            )
            found.bad.append(Unreadable(path, line, cause))
        elif any(cells) and cells != names:
            found.lines.append(line)
            for column, cell in zip(columns, chain(cells, [""] * (len(header) - len(cells))), strict=False):
                column.append(known.setdefault(cell, cell))
    found.columns = {name: column for name, column in zip(header, columns, strict=True) if name}
    return found


def _split_of(file: Path) -> str:
    words = column_name(file.stem.replace(".", " ")).split("_")
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "")


def _best(candidates: Iterable[tuple[Any, list[str]]], wanted: set[str]) -> tuple[Any, list[str]]:
    """Without any match, the widest: an error then lists the real columns, and not a title."""
    return max(
        candidates,
        key=lambda pair: (
            hits := len(wanted & set(map(column_name, pair[1]))),
            0 if hits else sum(map(bool, pair[1])),
        ),
        default=(None, []),
    )


def _text_lines(path: Path, wanted: set[str]) -> _Lines:
    if path.suffix.lower() in (".xls", ".ods", ".json"):
        raise HealSplitError(f"{path} is not read. Save it as one of {', '.join(SUFFIXES)}.")
    text = read_text(path)
    (separator, line), header = _best((((s, n), cells) for s, n, cells in separated(text)), wanted)
    yield line, [cell.strip() for cell in header]
    yield from records(path, text, separator, line)


def _sheet(path: Path, wanted: set[str]) -> _Lines:
    openpyxl = import_extra("openpyxl", "excel", f"Reading {path.name}")
    try:
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except OSError:
        raise
    except Exception as error:  # A damaged archive fails in many ways.
        raise HealSplitError(f"{path} is damaged, or no Excel workbook: {error}") from error
    try:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs state them wrongly.
        starts = (((s, n), row) for s in book.worksheets for n, row in islice(_cells(s), HEADER_WITHIN))
        place, header = _best(starts, wanted)
        if place:
            yield place[1], header
            yield from islice(_cells(place[0]), place[1], None)
    finally:
        book.close()


def _cells(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    return ((line, list(map(_as_text, row))) for line, row in enumerate(sheet.iter_rows(values_only=True), 1))


def _json_lines(path: Path, _: set[str]) -> _Lines:
    rows: dict[int, dict[str, Any] | str] = {}
    for line, text in enumerate(read_text(path).split("\n"), 1):
        try:
            if text.strip():
                rows[line] = row if isinstance(row := json.loads(text), dict) else "it is no JSON object"
        except (ValueError, RecursionError) as error:
            rows[line] = f"it is not JSON: {error}"
    header = list(dict.fromkeys(key for row in rows.values() if isinstance(row, dict) for key in row))
    yield 0, header
    for line, row in rows.items():
        yield line, row if isinstance(row, str) else [_as_text(row.get(key)) for key in header]


def _parquet(path: Path, _: set[str]) -> _Lines:
    parquet = import_extra("pyarrow.parquet", "parquet", f"Reading {path.name}")
    try:
        with parquet.ParquetFile(path) as file:
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            yield 0, names
            batches = (
                zip(*part.to_pydict().values(), strict=True) for part in file.iter_batches(columns=names)
            )
            for line, row in enumerate(chain.from_iterable(batches), 1):
                yield line, list(map(_as_text, row))
    except ValueError as error:
        raise HealSplitError(f"{path} is damaged, or no Parquet file: {error}") from error


def _as_text(value: Any) -> str:
    """As in a CSV file. A column with gaps turns whole numbers into floats, and 1.0 is the label 1."""
    if isinstance(value, float):
        return (
            ""
            if value != value
            else str(int(value))
            if value.is_integer() and abs(value) < 1e15
            else repr(value)
        )
    return "" if value is None else str(value).strip()
