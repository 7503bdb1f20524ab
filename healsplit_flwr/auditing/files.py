"""Writing a site's table and page."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from healsplit_flwr.auditing.page import render
from healsplit_flwr.auditing.site_findings import SiteFindings
from healsplit_flwr.report.tables import as_csv
from healsplit_flwr.runs.findings import COLUMNS, COPY, FINDINGS, file_stem
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.support.atomic import write_atomically

_HEADER = ",".join(COLUMNS).encode() + b"\n"


def write_findings(sheets: Sequence[SiteFindings], run: Path) -> dict[str, str]:
    """Write them into a run's folder, and return each site's file."""
    columns = {name: [value for sheet in sheets for value in sheet.table[name].tolist()] for name in COLUMNS}
    RunFolder(run).write_json(COPY, {"site": [s.site for s in sheets for _ in s.table.index], **columns})
    return {sheet.site: write_site_findings(sheet, run / FINDINGS).name for sheet in sheets}


def write_site_findings(sheet: SiteFindings, folder: Path) -> Path:
    """Return the table's path. An earlier one that somebody has marked stays, and this gets a number."""
    stem = file_stem(sheet.site)
    paths = (folder / (f"{stem}.{number}.csv" if number > 1 else f"{stem}.csv") for number in count(1))
    path = next(path for path in paths if not path.exists() or path.read_bytes().startswith(_HEADER))
    write_atomically(path, as_csv(sheet.table).encode())
    write_atomically(folder / f"{stem}.html", render(sheet, path.name).encode())
    return path
