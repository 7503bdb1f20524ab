"""Writing a site's table and page."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path

from healsplit_flwr.auditing.page import render
from healsplit_flwr.auditing.site_findings import SiteFindings
from healsplit_flwr.auditing.twins import Twin, find_twins
from healsplit_flwr.report.tables import as_csv
from healsplit_flwr.runs.findings import COLUMNS, COPY, FINDINGS, file_stem
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.support.atomic import write_atomically


def write_findings(sheets: Sequence[SiteFindings], run: Path) -> dict[str, str]:
    """Write them into a run's folder, and return each site's file."""
    columns = {name: [value for sheet in sheets for value in sheet.table[name].tolist()] for name in COLUMNS}
    RunFolder(run).write_json(COPY, {"site": [s.site for s in sheets for _ in s.table.index], **columns})
    paired = zip(sheets, find_twins(sheets), strict=True)
    return {sheet.site: _write(sheet, twins, run / FINDINGS).name for sheet, twins in paired}


def write_site_findings(sheet: SiteFindings, folder: Path) -> Path:
    """Return the table's path."""
    return _write(sheet, find_twins([sheet])[0], folder)


def _write(sheet: SiteFindings, twins: Mapping[int, Twin], folder: Path) -> Path:
    stem = file_stem(sheet.site)
    table = _write_unless_edited(folder, stem, "csv", as_csv(sheet.table).encode())
    _write_unless_edited(folder, stem, "html", render(sheet, twins, table.name).encode())
    return table


def _write_unless_edited(folder: Path, stem: str, suffix: str, content: bytes) -> Path:
    """Replace an earlier file only if its checksum shows that it is as it was written. Else take a number."""
    names = (f"{stem}.{number}.{suffix}" if number > 1 else f"{stem}.{suffix}" for number in count(1))
    path = next(filter(_is_replaceable, (folder / name for name in names)))
    write_atomically(path, content)
    write_atomically(_checksum_file(path), _checksum(content))
    return path


def _is_replaceable(path: Path) -> bool:
    try:
        return _checksum(path.read_bytes()) == _checksum_file(path).read_bytes()
    except OSError:
        return not os.path.lexists(path)


def _checksum_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
