"""Writing a site's table and page."""

from itertools import count
from pathlib import Path

from healsplit_flwr.findings.page import render
from healsplit_flwr.findings.sheet import Sheet
from healsplit_flwr.reporting.findings import COLUMNS, file_stem
from healsplit_flwr.reporting.report.tables import as_csv
from healsplit_flwr.support.atomic import write_atomically

_HEADER = ",".join(COLUMNS).encode() + b"\n"


def write_sheet(sheet: Sheet, folder: Path) -> Path:
    """Return the table's path. An earlier one that somebody has marked stays, and this gets a number."""
    stem = file_stem(sheet.site)
    paths = (folder / (f"{stem}.{number}.csv" if number > 1 else f"{stem}.csv") for number in count(1))
    path = next(path for path in paths if not path.exists() or path.read_bytes().startswith(_HEADER))
    write_atomically(path, as_csv(sheet.table).encode())
    write_atomically(folder / f"{stem}.html", render(sheet, path.name).encode())
    return path
