"""Reading the tables of findings that a user has marked."""

from dataclasses import dataclass
from pathlib import Path

from healsplit_flwr.data.fingerprints import Fingerprint
from healsplit_flwr.data.readers.tables import Row, read_sheet, read_table
from healsplit_flwr.data.source import row_error, visible
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.issues import ISSUES
from healsplit_flwr.support.spreadsheet import from_cell

_YES = ("x", "yes", "y", "true", "1", "1.0", "ok", "accept", "accepted", "✓", "✔")
_NO = ("", "no", "n", "false", "0", "0.0", "-")
_NEEDED, _CHECKS = ("sample", "issue", "suggested_label"), ("label", "fingerprint")
_TABLES, _OTHER_SPREADSHEETS = (".csv", ".tsv", ".xlsx", ".xlsm"), (".xls", ".xlsb", ".ods", ".numbers")


@dataclass(frozen=True)
class Accepted:
    """One marked row. A table of an earlier release has no fingerprints, and one typed by hand no labels."""

    table: Path
    line: int
    sample: str
    label: str
    issue: str
    suggested: str
    fingerprint: Fingerprint | None

    def error(self, problem: str) -> HealSplitError:
        return row_error(self.table, self.line, problem)


def read_accepted(path: Path) -> list[Accepted]:
    """`path` is a table of findings with a column `accept`, or a folder of such tables."""
    try:
        marked = {table: rows for table in _tables(path) if (rows := _read(table)) is not None}
    except OSError as error:
        raise HealSplitError(f"Cannot read the corrections in {path}: {error.strerror}.") from error
    if not marked:
        raise HealSplitError(
            f"{path} has no column accept. Add one, and mark the rows that you agree with by x."
        )
    accepted = [
        _parse(table, row) for table, rows in marked.items() for row in rows if _is_marked(table, row)
    ]
    first: dict[tuple[Path, Fingerprint], Accepted] = {}
    for row in accepted:
        # A row that was copied to correct another sample would silently correct the first one again.
        if (
            row.fingerprint
            and (other := first.setdefault((row.table, row.fingerprint), row)).sample != row.sample
        ):
            raise row.error(
                f"{row.sample!r} has the fingerprint of {other.sample!r} on line {other.line}. "
                "In a row that you add yourself, leave the fingerprint empty"
            )
    _refuse_reversals(marked, accepted)
    return accepted


def _refuse_reversals(marked: dict[Path, list[Row]], accepted: list[Accepted]) -> None:
    """A browser saves a review again under a new name, and nothing says which of the two is the later."""
    rejected = {
        (from_cell(row.cells["sample"]), Fingerprint.parse(row.cells["fingerprint"])): table
        for table, rows in marked.items()
        for row in rows
        if row.cells["accept"].lower() == "no"
    }
    for own in accepted:
        if own.fingerprint and (other := rejected.get((own.sample, own.fingerprint), own.table)) != own.table:
            raise own.error(f"{own.sample!r} is accepted here and rejected in {other}. Remove the older mark")


def _tables(path: Path) -> list[Path]:
    # Excel keeps a file ~$name beside one that is open.
    files = [file for file in visible(path) if not file.name.startswith("~$")] if path.is_dir() else [path]
    for file in files:
        if file.suffix.lower() in _OTHER_SPREADSHEETS:
            raise HealSplitError(f"The marks in {file} cannot be read. Save it as .xlsx or CSV in its place.")
    return [file for file in files if file == path or file.suffix.lower() in _TABLES]


def _read(table: Path) -> list[Row] | None:
    """None for a table that nobody has marked."""
    columns = (*_NEEDED, "accept")
    if "accept" in (header := read_sheet(table, columns).cells.columns):
        return read_table(table, columns, _CHECKS, may_be_blank=columns, may_be_empty=True)
    read_table(table, _NEEDED, may_be_blank=columns, may_be_empty=True)
    # Marks in a column of another name would silently count for nothing.
    if others := [name for name in header if name not in (*_NEEDED, *_CHECKS, "score")]:
        raise HealSplitError(
            f"{table} has no column accept. If {others[0] or 'the last'!r} holds your marks, name it so."
        )
    return None


def _is_marked(table: Path, row: Row) -> bool:
    if (mark := row.cells["accept"].lower()) not in (*_YES, *_NO):
        raise row_error(table, row.line, f"accept is {mark!r}. Write x or yes, or leave it empty")
    return mark in _YES


def _parse(table: Path, row: Row) -> Accepted:
    sample, label, suggested = (from_cell(row.cells[name]) for name in ("sample", "label", "suggested_label"))
    if (issue := row.cells["issue"].lower()) not in ISSUES:
        raise row_error(table, row.line, f"the issue {issue!r} is none of {', '.join(ISSUES)}")
    fingerprint = Fingerprint.parse(written := row.cells["fingerprint"])
    if written and not fingerprint:
        problem = f"the fingerprint of {sample!r} is damaged: {written!r}. Copy it again from the findings"
        raise row_error(table, row.line, problem)
    return Accepted(table, row.line, sample, label, issue, suggested, fingerprint)
