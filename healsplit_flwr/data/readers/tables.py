"""Tables of text as people and spreadsheets save them, with the line that each row stands on."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from healsplit_flwr.errors import HealSplitError

_SEPARATORS = ",;\t|"
HEADER_WITHIN = 50
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, str]
    """The requested columns, stripped. An optional column that the table lacks is blank."""


class NoHeader(HealSplitError):
    """No line names the required columns."""


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    may_be_blank: Sequence[str] = (),
    may_be_empty: bool = False,
) -> list[Row]:
    """Read the rows below the first line that names the `required` columns. Every value stays text."""
    text = read_text(path)
    separator, header_line, header = _find_header(path, text, required)
    wanted = [*required, *optional]
    if twice := [name for name in wanted if header.count(name) > 1]:
        raise row_error(path, header_line, f"two columns are named {twice[0]!r}. Rename or remove one")
    rows = []
    for line, cells in records(path, text, separator, header_line):
        if not any(cells) or [column_name(cell) for cell in cells] == header:
            continue
        if any(cells[len(header) :]):
            problem = (
                f"there are more values than columns. Put quotes around a value with {separator!r} in it"
            )
            raise row_error(path, line, problem)
        named = dict(zip(header, cells, strict=False))
        values = {name: named.get(name, "") for name in wanted}
        if blank := [name for name in required if not values[name] and name not in may_be_blank]:
            raise row_error(path, line, f"the column {blank[0]!r} is empty. Fill it in or remove the row")
        if any("\n" in value for value in values.values()):
            raise row_error(path, line, "a value runs over several lines. Check the quotation marks")
        for name, value in values.items():
            # It cannot be seen, and would silently make a second class, group or site.
            if CONTROL.search(value):
                raise row_error(path, line, f"the {name} {value!r} holds a control character. Remove it")
        rows.append(Row(line, values))
    if not rows and not may_be_empty:
        raise HealSplitError(f"{path} has a header but no rows. Add one row for each image.")
    return rows


def header_of(path: Path, required: Sequence[str]) -> list[str]:
    return _find_header(path, read_text(path), required)[2]


def names_in(path: Path, rows: Sequence[Row], column: str) -> list[str]:
    """Return a column of names, such as sites or patients, refusing two spellings of the same one."""
    names = [unicodedata.normalize("NFC", row.cells[column]) for row in rows]
    seen: dict[str, str] = {}
    for row, name in zip(rows, names, strict=True):
        if (other := seen.setdefault(name.casefold(), name)) != name:
            problem = f"the {column} {name!r} differs from {other!r} only in letter case. Spell them alike"
            raise row_error(path, row.line, problem)
    return names


def row_error(path: Path, line: int, problem: str) -> HealSplitError:
    return HealSplitError(f"{path}, line {line}: {problem}.")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8").replace("\ufeff", "")  # Joined files have several.
    except UnicodeDecodeError as error:
        raise HealSplitError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error


def column_name(cell: str) -> str:
    return "_".join(cell.lower().replace("-", " ").split())


def separated(text: str) -> Iterator[tuple[str, int, list[str]]]:
    """Each of the first lines under each separator: the separator, the line's number and its cells."""
    for number, line in enumerate(text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN], 1):
        for separator in _SEPARATORS:
            yield (
                separator,
                number,
                next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), []),
            )


def _find_header(path: Path, text: str, required: Sequence[str]) -> tuple[str, int, list[str]]:
    """The separator is whichever one makes a line name the required columns, so nothing is guessed."""
    for separator, number, cells in separated(text):
        if set(required) <= set(header := [column_name(cell) for cell in cells]):
            return separator, number, header
    first = next((line for line in text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN] if line.strip()), "")
    found = f"It begins with {first[:100]!r}" if first else "It is empty"
    raise NoHeader(
        f"{path} has no header with the columns {', '.join(required)}. {found}. "
        "Name the columns in the first row, separated by commas, semicolons or tabs."
    )


def records(path: Path, text: str, separator: str, header_line: int) -> Iterator[tuple[int, list[str]]]:
    body = io.StringIO(text).readlines()[header_line:]
    # Spaces after a closing quote are harmless at the end of a line; strict parsing would refuse them.
    lines = (line.rstrip(" \n") + "\n" for line in body)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise row_error(path, line, f"{error}. Check the quotation marks") from error
