"""Each format of a table, through its library. A file whose size misleads is measured before it is read."""

import csv
import json
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from healsplit_flwr.data.cells import as_cell
from healsplit_flwr.data.frames import Sheet, column_name, sheet_of, table_of
from healsplit_flwr.data.source import Unreadable, first_few, row_error
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.extras import import_extra

MOST_ROWS, MOST_CELLS, MOST_BYTES, _HEADER_WITHIN = 5_000_000, 100_000_000, 2**30, 50
_Rows = Iterable[tuple[int, Sequence[Any]]]


def read_delimited(path: Path, wanted: Collection[str], ragged: bool, topmost: bool) -> Sheet:
    """The separator is whichever one makes a line name the wanted columns, so nothing is guessed."""
    lines = [f"{line.rstrip(' ')}\n" for line in _lines(path)]
    csv.field_size_limit(2**31 - 1)
    starts = {
        s: _records(path, lines, s, strict=False) for s in ("\t,;|" if path.suffix == ".tsv" else ",;\t|")
    }
    separator, top, header = _header(_tops(starts) if topmost else starts, wanted)
    # Many programs write tabs without quoting. Then each line is a row, and a quotation mark is text.
    plain = separator == "\t" and len({line.count("\t") for line in lines[top - 1 :] if line.strip()}) == 1
    try:
        rows = list(_records(path, lines, separator, top, strict=True))
    except HealSplitError:
        if not plain:
            raise
        rows = []
    if plain and len(header) > 1 and len(rows) != len(lines) - top + 1:
        rows = [(line, text.split("\t")) for line, text in enumerate(lines[top - 1 :], top)]
    sheet = _sheet(path, top, header, rows[1:], ragged)
    # A stray quotation mark joins lines that, each by itself, are rows with the usual values in some column.
    usual, width = lru_cache(None)(lambda place: set(sheet.cells.iloc[:, place]) - {""}), len(header)
    for start, end in pairwise([*(line for line, _ in rows[1:]), len(lines) + 1]):
        joined = lines[start - 1 : end - 1] if end > start + 1 else []
        sizes = [*map(len, parts := [line.split(separator) for line in joined if line.strip()])]
        whole = sizes == [width, width] or (len(sizes) > 2 and min(sizes) >= width)
        if whole and any(all(p[n].strip() in usual(n) for p in parts) for n in range(-width, width)):
            remedy = "Remove them or, if they do enclose one value, save the table as .xlsx or .jsonl"
            raise row_error(path, start, f"its quotation marks join the rows up to line {end - 1}. {remedy}")
    return sheet


def read_workbook(path: Path, wanted: Collection[str], ragged: bool, topmost: bool) -> Sheet:
    openpyxl = import_extra("openpyxl", "excel", f"Reading {path.name}")
    with zipfile.ZipFile(path) as archive:
        _require_within(path, size=sum(part.file_size for part in archive.infolist()))
    with (
        warnings.catch_warnings(action="ignore"),  # They concern styles, which are not read.
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
    ):
        shown = [page for page in book.worksheets if page.sheet_state == "visible"]
        for page in shown:
            page.reset_dimensions()  # Some programs state them wrongly.
        starts = {page: enumerate(page.values, 1) for page in shown}
        if topmost:  # Given the choice, a run could take a sheet that does not name patients.
            tops = {page: _tops({page: rows})[page] for page, rows in starts.items()}
            naming = {page: top for page, top in tops.items() if "group" in _header({page: top}, ())[2]}
            starts = {(page := _header(naming or tops, ())[0]): tops[page]}
        page, top, header = _header(starts, wanted)
        sheet = _sheet(path, top, header, islice(enumerate(page.values, 1), top, None), ragged=True)
        rest = {other: enumerate(other.values, 1) for other in shown if other is not page}
        sheet.continued = bool(rest) and {*wanted} <= {*_header(rest, wanted)[2]}
    if others := first_few((repr(other.title) for other in book.worksheets if other is not page), 50):
        sheet.left_out.append(f"Of {path.name}, only the sheet {page.title!r} is read, and not {others}.")
    return sheet


def read_json_lines(path: Path, wanted: Collection[str], ragged: bool, topmost: bool) -> Sheet:
    rows, bad = {}, []
    for line, text in enumerate(_lines(path), 1):
        with suppress(ValueError, RecursionError):
            if isinstance(row := json.loads(text), dict):
                rows[line] = row
        if text.strip() and line not in rows:
            bad.append(Unreadable(path, line, "it is not one whole JSON object"))
    header = list(dict.fromkeys(key for row in rows.values() for key in row))
    _require_within(path, cells=len(rows) * len(header))
    columns = [np.array([as_cell(row.get(key)) for row in rows.values()], object) for key in header]
    return Sheet(path, table_of(header, columns, list(rows)), bad=bad)


def read_parquet(path: Path, wanted: Collection[str], ragged: bool, topmost: bool) -> Sheet:
    parquet = import_extra("pyarrow.parquet", "parquet", f"Reading {path.name}")
    about = parquet.read_metadata(path)
    schema, groups = about.schema.to_arrow_schema(), map(about.row_group, range(about.num_row_groups))
    chunks = [group.column(place) for group in groups for place in range(about.num_columns)]
    nested = [f.name for f in schema if getattr(f.type, "storage_type", f.type).num_fields]
    flat = [name for name in schema.names if name not in nested and not name.startswith("__index_level_")]
    size = sum(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema in flat)
    size += about.num_rows * sum(max(about.schema.column(n).length, 0) for n in range(about.num_columns))
    _require_within(path, about.num_rows, about.num_rows * len(schema), size)
    # A text that is stored as its difference from the last one shows its size only as it is read.
    grown = {c.path_in_schema: c.total_uncompressed_size for c in chunks if "DELTA_BYTE_ARRAY" in c.encodings}
    with parquet.ParquetFile(path, read_dictionary=[name for name in flat if name not in grown]) as file:
        step = max(1, MOST_BYTES // 16 // (1 + sum(grown.values())))
        for batch in (
            file.iter_batches(step, columns=[name for name in flat if name in grown]) if grown else ()
        ):
            _require_within(path, size=(size := size + batch.nbytes))
        frame = file.read(flat).to_pandas(ignore_metadata=True, integer_object_nulls=True)
    # Lists are never expanded. A wanted column gets a stand-in, so that it is refused for what it is.
    frame = frame.assign(**{name: "[a, list]" * (column_name(name) in wanted) for name in nested})
    sheet = sheet_of(frame, range(1, len(frame) + 1), path)
    sheet.left_out = [f"{n!r} in {path.name} holds lists or records, which are not read." for n in nested]
    sheet.cells = sheet.cells[(sheet.cells.notna() & (sheet.cells != "")).any(axis=1)]
    noted = [
        c["name"] for c in (schema.pandas_metadata or {}).get("columns", ()) if "categ" in c["pandas_type"]
    ]
    sheet.categories = [*map(column_name, [*noted, *(f.name for f in schema if hasattr(f.type, "ordered"))])]
    return sheet


def _lines(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8")
    except UnicodeDecodeError as error:
        raise HealSplitError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    return text.replace("\ufeff", "").split("\n")  # Joined files have several byte-order marks.


def _records(
    path: Path, lines: list[str], separator: str, first: int = 1, *, strict: bool
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        islice(lines, first - 1, None), delimiter=separator, skipinitialspace=True, strict=strict
    )
    line = first
    try:
        for cells in reader:
            yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        raise row_error(
            path, line, "its quotation marks do not pair up. Double any inside a value"
        ) from error


def _tops(starts: dict[Any, Any]) -> dict[Any, Any]:
    """Only the first line that has several values, in the reading that finds the most.

    Given the choice, a run could name the whole line as one column, and so hide the column of patients.
    """
    for rows in islice(zip(*starts.values(), strict=False), _HEADER_WITHIN):
        widths = [sum(as_cell(cell) != "" for cell in cells) for _, cells in rows]
        if max(widths) > 1:
            widest = widths.index(max(widths))
            return {list(starts)[widest]: [rows[widest]]}
    return {source: [] for source in starts}


def _header(starts: dict[Any, Any], wanted: Collection[str]) -> tuple[Any, int, list[str]]:
    """The first row with the most wanted names. Without any, the widest: errors then list real columns."""
    best: tuple[tuple[int, int, bool], Any, int, list[str]] = ((-1, 0, False), next(iter(starts)), 1, [])
    for source, rows in starts.items():
        widest = 0  # Below a row that is as wide, a name is rather a value, as in a sheet of explanations.
        for line, cells in islice(rows, _HEADER_WITHIN):
            hits = len({*wanted} & {*(names := [column_name(as_cell(cell)) for cell in cells])})
            width = sum(map(bool, names))
            if (merit := (hits, min(width, 2) if hits else width, width > widest)) > best[0]:
                best = merit, source, line, names
            if wanted and merit == (len(wanted), 2, True):
                return best[1:]
            widest = max(widest, width)
    return best[1:]


def _sheet(path: Path, top: int, header: list[str], rows: _Rows, ragged: bool) -> Sheet:
    """In a `ragged` table, a row may end early."""
    convert = lru_cache(100_000, typed=True)(as_cell)  # Equal cells share one string.
    named = max((place + 1 for place, name in enumerate(header) if name), default=0)
    kept, bad, repeats, seen, blank = dict[int, Any](), [], [], 0, [""] * len(header)
    for line, values in rows:
        _require_within(path, line, max(seen := seen + len(values), len(kept) * len(header)))
        if not (given := len(cells := list(map(convert, values))) - cells.count("")):
            continue
        if len(cells) > len(header) and given > len(header) - cells[: len(header)].count(""):
            bad.append(Unreadable(path, line, "there are more values than columns; check the quotes"))
        elif len(cells) < named and not ragged:
            bad.append(Unreadable(path, line, f"there are {len(cells)} values for {named} columns"))
        elif all(column_name(cell) == name for cell, name in zip(cells, header, strict=False)):
            repeats.append(line)
        else:
            kept[line] = (cells + blank)[: len(header)]
    table = pd.DataFrame(list(kept.values()), pd.Index(list(kept), dtype=object), header, dtype=object)
    notes = [f"In {path.name}, what stands above the header on line {top} is left out."] * (top > 1)
    notes += [f"{path.name} repeats its header, on the lines {first_few(repeats)}."] * bool(repeats)
    return Sheet(path, table, top, bad=bad, left_out=notes)


def _require_within(path: Path, rows: int = 0, cells: int = 0, size: int = 0) -> None:
    if rows > MOST_ROWS or cells > MOST_CELLS or size > MOST_BYTES:
        raise HealSplitError(
            f"{path} is too large: a table may have {MOST_ROWS:,} rows, {MOST_CELLS:,} cells and, unpacked, "
            f"{MOST_BYTES // 2**30} GiB. Save a part of it."
        )
