"""A user's texts or table: a file of records, or a folder with one for each split."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from healsplit_flwr.config.groups import Columns, DataSettings
from healsplit_flwr.data.kinds.table import LONGEST_NAME, MOST_COLUMNS, Frame
from healsplit_flwr.data.kinds.text import WIDTH, as_bytes
from healsplit_flwr.data.leaks import column_warnings
from healsplit_flwr.data.readers.numbers import typed_columns
from healsplit_flwr.data.readers.records import read_records, record_files
from healsplit_flwr.data.readers.tables import CONTROL, column_name, row_error
from healsplit_flwr.data.source import SPLIT_NAMES, Catalog, Loaded, Source, Unreadable, data_path, first_few
from healsplit_flwr.errors import HealSplitError, unknown_name

_EXPECTED = "a CSV, JSON Lines, Parquet or Excel file, or a folder with train and test files"


@dataclass(frozen=True)
class _Rows:
    """All files' records, one below the other."""

    path: Path
    columns: dict[str, list[str]]
    files: list[Path]
    lines: list[int]
    splits: list[str]
    bad: list[Unreadable]
    roles: dict[str, str]

    def role(self, role: str) -> list[str]:
        return self.columns.get(self.roles[role]) or [""] * len(self.lines)


def roles_of(columns: Columns) -> dict[str, str]:
    return {role: column_name(name) for role, name in columns if role != "ignore"}


def _gather(settings: DataSettings, needed: Sequence[str]) -> _Rows:
    path, roles = data_path(settings, _EXPECTED), roles_of(settings.columns)
    rows = _Rows(path, {}, [], [], [], [], roles)
    for file, split in record_files(path):
        found = read_records(file, [roles[role] for role in needed], fewest=len(needed))
        for name in dict.fromkeys([*rows.columns, *found.columns]):
            column = rows.columns.setdefault(name, [""] * len(rows.lines))
            column += found.columns.get(name) or [""] * len(found.lines)
        rows.files.extend([file] * len(found.lines))
        rows.splits.extend([split] * len(found.lines))
        rows.lines.extend(found.lines)
        rows.bad.extend(found.bad)
    asked = [
        name for role, name in roles.items() if getattr(settings.columns, role) != getattr(Columns(), role)
    ]
    for name in (*asked, *map(column_name, settings.columns.ignore)):
        if name and name not in rows.columns:
            raise unknown_name(f"column of {path.name}", name, rows.columns)
    if not rows.lines:
        raise HealSplitError(f"{path} has a header but no rows that can be read. {first_few(rows.bad, 1)}")
    return rows


def _catalog(
    rows: _Rows, values: np.ndarray | Frame, causes: Mapping[int, str], warnings: list[str]
) -> Catalog:
    labels, causes = _names(rows, "label"), dict(causes)
    for row, label in enumerate(labels):
        if label in ("", "?"):
            causes[row] = f"the column {rows.roles['label']!r} is empty"
    splits = rows.splits
    if not any(splits) and any(written := rows.role("split")):
        splits = [SPLIT_NAMES.get(split.lower(), "") for split in written]
        causes |= {
            row: f"the split {written[row]!r} is not train, validation or test"
            for row, s in enumerate(splits)
            if not s
        }
    kept = [row for row in range(len(labels)) if row not in causes]
    names = rows.role("id") if rows.roles["id"] else _places(rows)
    if len({names[row] for row in kept}) < len(kept):
        raise HealSplitError(
            f"The column {rows.roles['id']!r} of {rows.path} repeats. For that, use columns.group."
        )
    bad = [*rows.bad, *(Unreadable(rows.files[row], rows.lines[row], cause) for row, cause in causes.items())]

    def taken(column: Sequence[str]) -> list[str]:
        return [column[row] for row in kept] if any(column) else []

    if not kept:
        raise HealSplitError(f"No row of {rows.path} can be used. For example, {bad[0]}.")
    catalog = Catalog(
        Loaded(values[np.array(kept)], sorted(bad, key=lambda problem: (problem.path, problem.line))),
        labels=taken(labels),
        splits=taken(splits),
        groups=taken(_names(rows, "group")),
        sites=taken(_names(rows, "site")),
        lines=[rows.lines[row] for row in kept],
        names=taken(names),
        true_labels=taken(_names(rows, "true_label")),
        warnings=warnings,
    )
    sides = {(group, split) for group, split in zip(catalog.groups, catalog.splits, strict=False) if group}
    if (torn := len(sides) - len({group for group, _ in sides})) > 0:
        warnings.append(f"{torn:,} groups lie in more than one split, which flatters the test score.")
    return catalog


def _places(rows: _Rows) -> list[str]:
    several = rows.path.is_dir()
    return [
        f"{file.name}:{line}" if several else str(line)
        for file, line in zip(rows.files, rows.lines, strict=True)
    ]


def _names(rows: _Rows, role: str) -> list[str]:
    cells = rows.role(role)
    spelled = {cell: unicodedata.normalize("NFC", cell) for cell in dict.fromkeys(cells)}
    seen = dict[str, str]()
    for cell, name in spelled.items():
        other = name if role.endswith("label") else seen.setdefault(name.casefold(), name)
        if CONTROL.search(name) or other != name:
            problem = "holds a control character" if other == name else f"differs from {other!r} only in case"
            row = cells.index(cell)
            raise row_error(rows.files[row], rows.lines[row], f"the {role} {name[:80]!r} {problem}")
    return [spelled[cell] for cell in cells]


def _read_text(settings: DataSettings, progress: bool) -> Catalog:
    rows = _gather(settings, ("text", "label"))
    texts, warnings = rows.role("text"), []
    if long := sum(len(text.encode(errors="replace")) > WIDTH for text in texts):
        warnings.append(f"Of {long:,} texts, only the first {WIDTH:,} bytes are read.")
    empty = {row: f"the column {rows.roles['text']!r} is empty" for row, text in enumerate(texts) if not text}
    return _catalog(rows, as_bytes(texts), empty, warnings)


def _read_table(settings: DataSettings, progress: bool) -> Catalog:
    rows = _gather(settings, ("label",))
    others = {name for role, name in rows.roles.items() if role != "text"} | {
        *map(column_name, settings.columns.ignore)
    }
    features = {name: cells for name, cells in rows.columns.items() if name not in others}
    if not 1 <= len(features) <= MOST_COLUMNS or max(map(len, features)) > LONGEST_NAME:
        raise HealSplitError(
            f"{rows.path} needs 1 to {MOST_COLUMNS:,} columns beside the label, with names of at most "
            f"{LONGEST_NAME} letters. It has {len(features):,}."
        )
    typed, causes = typed_columns(features, rows.path)
    return _catalog(rows, Frame(typed, len(rows.lines)), causes, column_warnings(typed, rows.role("label")))


TEXT = Source("Your texts, in a file with the columns text and label", _read_text, kind="text")
TABLE = Source(
    "Your rows of numbers and categories, in a file with a column label", _read_table, kind="table"
)
