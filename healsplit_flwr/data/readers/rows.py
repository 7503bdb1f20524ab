"""A user's texts or table: one file, or a folder with one for each split."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from healsplit_flwr.config.groups import Columns, DataSettings
from healsplit_flwr.data.cells import LONGEST_NAME, as_category, as_text
from healsplit_flwr.data.earlier import rows_with_words
from healsplit_flwr.data.frames import column_name
from healsplit_flwr.data.kinds.table import MOST_COLUMNS, Frame
from healsplit_flwr.data.kinds.text import WIDTH, as_bytes
from healsplit_flwr.data.leaks import column_warnings
from healsplit_flwr.data.readers.tables import (
    SUFFIXES,
    checked_names,
    read_sheet,
    require_columns,
    require_distinct,
)
from healsplit_flwr.data.schema import Type, decide_forms, read_columns
from healsplit_flwr.data.source import (
    FRAME,
    SPLIT_NAMES,
    Catalog,
    Loaded,
    Source,
    Unreadable,
    called,
    data_path,
    first_few,
    place,
    visible,
)
from healsplit_flwr.errors import HealSplitError, unknown_name

_SPLITS = SPLIT_NAMES | {"dev": "validation"}
_EXPECTED = "a CSV, JSON Lines, Parquet or Excel file, or a folder with train and test files"
_TOPMOST = " Under release = sums, the header must be the first line with several values."


@dataclass
class _Rows:
    """All files' rows, one below the other."""

    path: Path
    roles: dict[str, str]
    splits: dict[Path, str]
    separately: bool
    """Whether no row may bear on how another is read, or make the reading fail."""
    cells: pd.DataFrame = field(default_factory=pd.DataFrame)
    files: list[Path] = field(default_factory=list)
    types: dict[str, Type] = field(default_factory=dict)
    bad: list[Unreadable] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def role(self, role: str) -> list[str]:
        name = self.roles[role]
        return [*map(as_text, self.cells[name].tolist())] if name in self.cells else [""] * len(self.files)

    def names(self, role: str) -> list[str]:
        if self.separately:
            return [unicodedata.normalize("NFC", name) for name in self.role(role)]
        return checked_names(self.role(role), role, lambda row: place(self.files[row], self.cells.index[row]))


def roles_of(columns: Columns) -> dict[str, str]:
    return {role: column_name(name) for role, name in columns if isinstance(name, str)}


def table_files(path: Path, splits: Mapping[str, str] = _SPLITS) -> tuple[dict[Path, str], list[str]]:
    """A file, or a folder's files with the split that each one's name gives, and the names of the others."""
    if not path.is_dir():
        return {path: ""}, []
    entries = [entry for entry in visible(path) if entry.name[:2] != "~$"]
    files = [file for file in entries if file.suffix.lower() in (*SUFFIXES, FRAME)]
    words = {file: sorted(re.split(r"[-_. ]", file.stem.lower()), key="dev".__eq__) for file in files}
    named = {file: splits[word] for file in files for word in reversed(words[file]) if word in splits}
    if "train" not in named.values() and len(files) != 1:
        raise HealSplitError(
            f"{path} needs a file named train, and may have test and validation, ending in one of "
            f"{', '.join(SUFFIXES)}. It has {first_few(e.name for e in entries) or 'none'}. Or set "
            "data-dir to one file."
        )
    named = named if "train" in named.values() else {files[0]: ""}
    return named, [entry.name for entry in entries if entry not in named]


def _gather(settings: DataSettings, needed: Sequence[str], separately: bool) -> _Rows:
    path, earlier = data_path(settings, _EXPECTED), settings.reading == "earlier" and not separately
    files, others = table_files(path, SPLIT_NAMES if earlier else _SPLITS)
    rows = _Rows(path, roles_of(settings.columns), files, separately)
    rows.warnings += [f"Left out, as no table of a split: {first_few(others, 50)}."] * bool(others)
    if twins := [file.name for file in files if sum(other.stem == file.stem for other in files) > 1]:
        if not earlier:
            raise HealSplitError(
                f"{first_few(twins)} in {path} look like copies of one table. Keep only one, or number "
                "them if each has rows of its own, as in train-1 and train-2."
            )
        rows.warnings.append(f"{first_few(twins)} are all read.")
    parts, wanted, label = [], [rows.roles[role] for role in needed], rows.roles["label"]
    for file, split in files.items():
        sheet = read_sheet(file, wanted, ragged=earlier, topmost=separately)
        given = {
            *map(as_category, {*sheet.cells.loc[:, sheet.cells.columns == label].to_numpy().ravel().tolist()})
        }
        hidden = given <= {""} or given == {"-1"}  # Public data sets hide their test labels behind -1.
        hidden = label not in sheet.cells if separately else hidden
        if hidden and split not in ("", "train") and not earlier and (separately or not sheet.bad):
            rows.warnings.append(f"Left out: {called(file.name)} has no labels in {label!r}.")
            continue
        unnamed = " and ".join(f"columns.{role}" for role in needed if rows.roles[role] not in sheet.cells)
        require_columns(sheet, wanted, f"Name yours in {unnamed}.{_TOPMOST * separately}")
        require_distinct(sheet, {*sheet.cells} - {""})
        if (sheet.cells.loc[:, sheet.cells.columns == ""] != "").any(axis=None):
            rows.warnings.append(f"A column of {called(file.name)} has no name, and is left out.")
        parts.append(sheet.cells.drop(columns="", errors="ignore"))
        rows.files += [file] * len(sheet.cells)
        rows.types |= dict.fromkeys(sheet.categories, "category")
        rows.bad += sheet.bad
        rows.warnings += sheet.left_out
    rows.cells = pd.concat(parts)
    if uneven := [repr(name) for name in rows.cells if not all(name in part for part in parts)]:
        rows.warnings.append(f"Some of the files lack {first_few(uneven, 50)}, which count as gaps there.")
    roles = {"group"} if separately else None  # An error would tell whoever asked what the file has.
    asked = settings.columns.model_dump(by_alias=False, exclude_defaults=True, include=roles).values()
    for name in (column_name(n) for names in asked for n in ([names] if isinstance(names, str) else names)):
        if name and name not in rows.cells:
            raise unknown_name(f"column of {called(path)}", name, rows.cells.columns)
    if not rows.files:
        raise HealSplitError(
            f"{called(path)} has a header but no rows that can be read. {first_few(rows.bad, 1)}"
        )
    return rows


def column_names(settings: DataSettings, *, separately: bool) -> list[str]:
    """Of a table, before any cell is interpreted."""
    return list(_gather(settings, ("label",), separately).cells)


def _catalog(
    rows: _Rows, values: np.ndarray | Frame, causes: Mapping[int, str], used: Sequence[str]
) -> Catalog:
    labels, lines, causes = rows.names("label"), rows.cells.index.tolist(), dict(causes)
    empty = f"the column {rows.roles['label']!r} is empty"
    causes |= {row: empty for row, label in enumerate(labels) if label in ("", "?")}
    if not any(splits := [rows.splits[file] for file in rows.files]) and any(written := rows.role("split")):
        splits = [_SPLITS.get(split.lower(), "") for split in written]
        unknown = (row for row, split in enumerate(splits) if not split)
        causes |= {row: f"the split {written[row]!r} is not train, validation or test" for row in unknown}
    causes = {} if rows.separately else causes
    bad = [*rows.bad, *(Unreadable(rows.files[row], lines[row], cause) for row, cause in causes.items())]
    if not (kept := [row for row in range(len(labels)) if row not in causes]):
        raise HealSplitError(f"No row of {called(rows.path)} can be used. For example, {bad[0]}.")
    numbered = isinstance(lines[0], int)
    names = [
        f"{f.name}:{n}" if numbered and f != rows.path else str(n)
        for f, n in zip(rows.files, lines, strict=True)
    ]
    names = rows.role("id") if rows.roles["id"] else names
    top = Counter(names[row] for row in kept).most_common(1)[0]
    if rows.roles["id"] and top[1] > 1 and not rows.separately:
        raise HealSplitError(f"The id {top[0]!r} repeats. Give each row its own, or use columns.group.")

    def taken(column: Sequence[str]) -> list[str]:
        return [column[row] for row in kept] if any(column) else []

    overruled = "split" if any(rows.splits.values()) else ""
    roles = {name: role for role, name in rows.roles.items() if name in rows.cells and role != overruled}
    unused = first_few(map(repr, sorted({*rows.cells} - {*roles, *used})), 200)
    catalog = Catalog(
        Loaded(values[np.array(kept)], sorted(bad, key=lambda problem: (problem.path, problem.line))),
        labels=[labels[row] for row in kept],
        splits=taken(splits),
        groups=taken(rows.names("group")),
        sites=taken(rows.names("site")),
        lines=[lines[row] for row in kept if numbered],
        names=taken(names),
        true_labels=taken(rows.names("true_label")),
        warnings=rows.warnings,
        reading=[
            f"Read from {first_few((called(f.name) for f in sorted({*rows.files})), 50)}: "
            + ", ".join(f"{name!r} is the {role.replace('_', ' ')}" for name, role in roles.items())
            + (f". Not used: {unused}." if unused else ".")
        ],
    )
    sides = {(group, split) for group, split in zip(catalog.groups, catalog.splits, strict=False) if group}
    if (torn := len(sides) - len({group for group, _ in sides})) > 0:
        rows.warnings.append(f"{torn:,} groups lie in more than one split, which flatters the test score.")
    return catalog


def _read_text(settings: DataSettings, progress: bool, *, separately: bool = False) -> Catalog:
    texts = (rows := _gather(settings, ("text", "label"), separately)).role("text")
    if long := sum(len(text.encode(errors="replace")) > WIDTH for text in texts):
        rows.warnings.append(f"Of {long:,} texts, only the first {WIDTH:,} bytes are read.")
    empty = {row: f"the column {rows.roles['text']!r} is empty" for row, text in enumerate(texts) if not text}
    return _catalog(rows, as_bytes(texts), empty, ())


def _read_table(settings: DataSettings, progress: bool, *, separately: bool = False) -> Catalog:
    rows, chosen = _gather(settings, ("label",), separately), settings.columns
    del rows.roles["text"]
    others = {*rows.roles.values(), *map(column_name, chosen.ignore)}
    cells = {name: rows.cells[name].to_numpy() for name in sorted(rows.cells) if name not in others}
    if not 1 <= len(cells) <= MOST_COLUMNS or max(map(len, cells)) > LONGEST_NAME:
        raise HealSplitError(
            f"{called(rows.path)} needs 1 to {MOST_COLUMNS:,} columns beside the label, with names of at "
            f"most {LONGEST_NAME} letters. It has {len(cells):,}."
        )
    declared = rows.types | {column_name(name): kind for name, kind in chosen.types.items()}
    if separately:  # Every cell can be a category. The layout's types then decide, cell by cell.
        declared = dict.fromkeys(cells, "category")
    forms, remarks = decide_forms(cells, declared, called(rows.path))
    columns, causes = read_columns(cells, forms)
    causes = rows_with_words(cells) if settings.reading == "earlier" else causes
    frame = Frame(columns, len(rows.files), cells, forms)
    rows.warnings += [] if separately else [*remarks, *column_warnings(frame, rows.names("label"))]
    return _catalog(rows, frame, causes, [*cells])


TEXT = Source(
    "Your texts, in a file with the columns text and label",
    _read_text,
    kind="text",
    read_separately=partial(_read_text, separately=True),
)
TABLE = Source(
    "Your rows of numbers and categories, in a file with a column label",
    _read_table,
    kind="table",
    read_separately=partial(_read_table, separately=True),
)
