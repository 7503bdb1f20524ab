"""A user's images listed in a CSV file: path and label, and optionally group, site, split and true_label."""

import os
import unicodedata
from pathlib import Path

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.readers.dicom import patients
from healsplit_flwr.data.readers.tables import (
    Row,
    checked_names,
    chosen_cells,
    read_sheet,
    read_table,
)
from healsplit_flwr.data.source import (
    FRAME,
    SPLIT_NAMES,
    Catalog,
    Source,
    data_path,
    first_few,
    place,
    row_error,
)
from healsplit_flwr.errors import HealSplitError

_EXPECTED = "a CSV file with the columns path and label"
_NEEDED, _OPTIONAL = ("path", "label"), ("group", "site", "split", "true_label")


def _read(settings: DataSettings, progress: bool) -> Catalog:
    rows = read_table(table := _table(settings), _NEEDED, _OPTIONAL)
    images = [_locate(table, row.cells["path"]) for row in rows]
    first: dict[str, int] = {}
    for image, row in zip(images, rows, strict=True):
        # A repeated image could land on both sides of a split.
        if (line := first.setdefault(os.path.normpath(image), row.line)) != row.line:
            raise row_error(table, row.line, f"{row.cells['path']} is also on line {line}. Remove one row")
    labels, groups, sites, true_labels = (
        checked_names([row.cells[role] for row in rows], role, lambda row: place(table, rows[row].line))
        for role in ("label", "group", "site", "true_label")
    )
    return Catalog(
        images,
        labels=labels,
        splits=_splits(table, rows, groups),
        groups=[group or patient for group, patient in zip(groups, patients(images), strict=True)],
        sites=sites,
        names=[row.cells["path"] for row in rows],
        true_labels=true_labels,
        lines=[row.line for row in rows],
    )


def _read_separately(settings: DataSettings, progress: bool) -> Catalog:
    """A faulty row is left out. Repeated paths, and groups that are in two splits, are taken as they are."""
    sheet = read_sheet(table := _table(settings), _NEEDED, ragged=True, topmost=True)
    cells = chosen_cells(sheet, _NEEDED, _OPTIONAL)
    cells = cells.loc[[bool(path) and "\0" not in path for path in cells["path"]]]
    labels, groups, sites = (
        [unicodedata.normalize("NFC", c) for c in cells[n]] for n in ("label", "group", "site")
    )
    images = [_locate(table, path) for path in cells["path"]]
    faulty = [*(row.line for row in sheet.bad), *sheet.cells.index.difference(cells.index)]
    warnings = [*sheet.left_out, *[f"Left out, as faulty: the lines {first_few(faulty, 20)}."] * bool(faulty)]
    if unknown := sorted({split for split in cells["split"] if split and split.lower() not in SPLIT_NAMES}):
        warnings.append(f"{first_few(map(repr, unknown))} name no split, so those rows' splits are drawn.")
    return Catalog(
        images,
        labels=labels,
        splits=[SPLIT_NAMES.get(split.lower(), "") for split in cells["split"]],
        groups=[group or patient for group, patient in zip(groups, patients(images), strict=True)],
        sites=sites,
        names=cells["path"].tolist(),
        lines=cells.index.tolist(),
        warnings=warnings,
    )


def _table(settings: DataSettings) -> Path:
    if (table := data_path(settings, _EXPECTED)).is_dir():
        raise HealSplitError(f"{table} is a folder. Set data-dir to {_EXPECTED}, or dataset to folder.")
    return table


def _locate(table: Path, written: str) -> Path:
    """Find a path that may have been written on Windows, or with another system's encoding of accents."""
    folder = Path.cwd() if table.suffix == FRAME else table.parent
    written = written.replace("\\", "/")
    spellings = (written, unicodedata.normalize("NFC", written), unicodedata.normalize("NFD", written))
    # Unlike Path.exists, this never raises: an impossible path is reported with the other bad images.
    return next(filter(os.path.exists, (folder / spelling for spelling in spellings)), folder / written)


def _splits(table: Path, rows: list[Row], groups: list[str]) -> list[str]:
    if not any(row.cells["split"] for row in rows):
        return []
    splits = []
    first: dict[str, tuple[str, int]] = {}
    for row, group in zip(rows, groups, strict=True):
        split = SPLIT_NAMES.get(row.cells["split"].lower())
        if split is None:
            problem = f"the split is {row.cells['split']!r}. Write train, validation or test in every row"
            raise row_error(table, row.line, problem)
        other, line = first.setdefault(group, (split, row.line))
        if group and other != split:
            problem = f"the group {group!r} is in {split} here and in {other} on line {line}. Keep it in one"
            raise row_error(table, row.line, problem)
        splits.append(split)
    return splits


MANIFEST = Source(
    "Your images, listed in a CSV file with path and label", _read, read_separately=_read_separately
)
