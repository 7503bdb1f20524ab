"""The one reader of tables, whether they hold samples, list images or mark corrections."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from healsplit_flwr.data.cells import as_text
from healsplit_flwr.data.frames import Sheet, read_stored_sheet
from healsplit_flwr.data.readers.formats import read_delimited, read_json_lines, read_parquet, read_workbook
from healsplit_flwr.data.source import FRAME, called, first_few, row_error
from healsplit_flwr.errors import HealSplitError

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx")
_CONTROL, _LONGEST_ROLE = re.compile(r"[\x00-\x1f\x7f-\x9f]"), 1000
_FORMATS = {
    **dict.fromkeys((".jsonl", ".ndjson"), read_json_lines),
    ".parquet": read_parquet,
    **dict.fromkeys((".xlsx", ".xlsm"), read_workbook),
    FRAME: lambda path, *_: read_stored_sheet(path),
}


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, str]
    """The requested columns, stripped. An optional column that the table lacks is blank."""


def read_sheet(path: Path, wanted: Collection[str], *, ragged: bool = False, topmost: bool = False) -> Sheet:
    """Read the rows below the first line that names the most `wanted` columns.

    With `topmost`, the header is the first line with several values. Whoever chooses `wanted` could otherwise
    name a cell, and so make its row the header.
    """
    if (suffix := path.suffix.lower()) in (".xls", ".ods", ".json", ".gz", ".zip"):
        raise HealSplitError(f"{path} is not read. Save it as one of {', '.join(SUFFIXES)}.")
    path.open("rb").close()  # So that a file that is missing or forbidden is not called damaged.
    try:
        return _FORMATS.get(suffix, read_delimited)(path, wanted, ragged, topmost)
    except HealSplitError:
        raise
    except Exception as error:  # A damaged file fails in many ways.
        problem = "too large for this machine" if isinstance(error, MemoryError) else "damaged"
        raise HealSplitError(f"{path} is {problem}, or is no {suffix} file. Save it again.") from error


def require_columns(sheet: Sheet, wanted: Collection[str], remedy: str, *, every: bool = True) -> None:
    header = sheet.cells.columns
    if sheet.bad and header.empty:
        raise row_error(sheet.path, sheet.bad[0].line, sheet.bad[0].cause)
    if len(missing := [repr(name) for name in wanted if name not in header]) >= (1 if every else len(wanted)):
        found = first_few((name[:60] for name in header if name), 30)
        problem = f"has no column {first_few(missing)}. It {f'has {found}' if found else 'is empty'}."
        raise HealSplitError(" ".join([called(sheet.path), problem, remedy, *sheet.left_out]))


def require_distinct(sheet: Sheet, names: Collection[str]) -> None:
    if twice := [name for name, count in Counter(sheet.cells.columns).items() if count > 1 and name in names]:
        problem = f"two columns are named {twice[0]!r}. Rename or remove one"
        raise row_error(sheet.path, sheet.header_line, problem)


def chosen_cells(sheet: Sheet, required: Sequence[str], optional: Sequence[str]) -> pd.DataFrame:
    """These columns, as text. An optional one that the table lacks is blank."""
    require_columns(sheet, required, f"Name the columns {', '.join(required)} in its first row.")
    require_distinct(sheet, wanted := [*required, *optional])
    given = sheet.cells.loc[:, sheet.cells.columns.isin(wanted)]
    return given.reindex(columns=wanted, fill_value="").map(as_text)


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    may_be_blank: Sequence[str] = (),
    may_be_empty: bool = False,
) -> list[Row]:
    """Read a list of images or of corrections. Every value stays text, and any bad row is an error."""
    sheet, rows = read_sheet(path, required, ragged=True), []
    given = chosen_cells(sheet, required, optional)
    if sheet.continued:
        raise HealSplitError(f"{sheet.left_out[-1]} Put all rows on one sheet.")
    for problem in sheet.bad:
        raise row_error(path, problem.line, problem.cause)
    for line, *cells in given.itertuples(name=None):
        values = dict(zip(given.columns, cells, strict=True))
        if blank := [name for name in required if not values[name] and name not in may_be_blank]:
            raise row_error(path, line, f"the column {blank[0]!r} is empty. Fill it in or remove the row")
        for name, value in values.items():
            if "\n" in value:
                raise row_error(path, line, "a value runs over several lines. Check the quotation marks")
            if _CONTROL.search(value):  # It cannot be seen, and would silently make a second class or site.
                raise row_error(path, line, f"the {name} {value!r} holds a control character. Remove it")
        rows.append(Row(line, values))
    if not rows and not may_be_empty:
        raise HealSplitError(f"{path} has a header but no rows. Add one row for each image.")
    return rows


def checked_names(cells: Sequence[str], role: str, where: Callable[[int], str]) -> list[str]:
    """Return labels, sites or groups with one spelling of their accents. `where` gives a row's place."""
    spelled = {cell: unicodedata.normalize("NFC", cell) for cell in dict.fromkeys(cells)}
    seen: dict[str, str] = {}
    for cell, name in spelled.items():
        # The setting classes can tell labels apart that differ only in case.
        other = name if role.endswith("label") else seen.setdefault(name.casefold(), name)
        problem = f"differs from {other!r} only in letter case. Spell them alike" if other != name else ""
        problem = "is too long for a name" if len(name) > _LONGEST_ROLE else problem
        if problem := "holds a control character. Remove it" if _CONTROL.search(name) else problem:
            raise HealSplitError(f"{where(cells.index(cell))}: the {role} {name[:80]!r} {problem}.")
    return [spelled[cell] for cell in cells]
