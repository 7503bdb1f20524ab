"""How a column is read: its type and its notation are decided once, and then hold for each of its cells."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Literal

import numpy as np

from healsplit_flwr.data.cells import (
    BOUND,
    FAILED,
    Cell,
    as_category,
    as_text,
    date_readings,
    is_gap,
    is_plain,
    number_readings,
)
from healsplit_flwr.data.source import first_few
from healsplit_flwr.errors import HealSplitError

Type = Literal["number", "date", "category"]
Notation = Literal["1234.5", "1,234.5", "1234,5", "1.234,5", "2024-12-31", "31/12/2024", "12/31/2024"]
"""An example, which settles the cells that can be read in two ways, such as 1,250 and 01/02/2024."""
DATES: tuple[Notation, ...] = ("31/12/2024", "12/31/2024", "2024-12-31")
_FIRST_WAY = ("1234.5", "1,234.5", "31/12/2024")
FEW, STRAY = 10, 0.1
_OFTEN, _MOST_CODES = 5, 100
_MOST_STEPS, _ROWS_A_STEP = 30, 20
_READINGS = {"number": number_readings, "date": date_readings}
_DECORATED = re.compile(r"-?[$€£¥] ?#|#(?: ?[$€£¥%-]| [^\s#]{1,8})|\(#\)")
"""Numbers with a unit or an accountant's minus, where # stands for the digits."""


@dataclass(frozen=True)
class Form:
    type: Type
    notation: Notation | None = None
    gaps: tuple[str, ...] = ()
    """Words that stand for a gap in this column, such as "unknown"."""
    proven: bool = False
    """Whether some cell of the file fits no other notation."""
    doubt: str = ""
    """Why this form is only a guess, which no model may be built on."""


def read_columns(
    cells: Mapping[str, np.ndarray], forms: Mapping[str, Form]
) -> tuple[dict[str, np.ndarray], dict[int, str]]:
    """Return floats with NaN for a gap or texts with "" for one, and why each unreadable row is so."""
    read = {name: _read_column(name, cells[name], form) for name, form in forms.items()}
    causes = {row: why for _, wrong in read.values() for row, why in wrong.items()}
    return {name: values for name, (values, _) in read.items()}, causes


def _read_column(name: str, cells: np.ndarray, form: Form) -> tuple[np.ndarray, dict[int, str]]:
    if cells.dtype != object and form.type == "number":
        return np.where(np.isfinite(cells), cells, np.nan).astype(np.float64), {}
    listed = cells.tolist()
    if form.type == "category":
        names = {cell: as_category(cell) for cell in set(listed)}
        return np.array([names[cell] for cell in listed], object), {}
    plain = np.array([form.type == "number" and is_plain(cell) for cell in listed], bool)
    column, causes = np.full(len(listed), np.nan), {}
    column[plain] = cells[plain].astype(np.float64)
    values = {cell: _value(cell, form) for cell in set(cells[~plain].tolist())}
    for row in np.flatnonzero(~plain).tolist():
        if isinstance(value := values.get(listed[row], np.nan), str):
            causes[row] = f"the {name} {as_text(listed[row])[:40]!r} {value}"
        else:
            column[row] = value
    return np.where(np.isfinite(column), column, np.nan), causes


def _value(cell: Cell, form: Form) -> float | str:
    """The value, or why there is none."""
    first, second = _READINGS[form.type](cell)
    if first is None or second is None or first == second or is_gap(cell):
        if (value := second if first is None else first) is not None:
            return value
        blank = is_gap(cell) or FAILED.fullmatch(as_text(cell)) or as_category(cell) in form.gaps
        return np.nan if blank else f"is not a {form.type}"
    if form.type == "date":
        unclear = "could have the day or the month first; write it like 2024-12-31"
        return first if form.notation == DATES[0] else second if form.notation == DATES[1] else unclear
    notation = form.notation or "1234.5"
    if notation[-2] not in str(cell) and notation[1].isdigit():
        return f"could be {first:g} or {second:g}; write it without thousands separators, like {notation}"
    return first if notation[-2] == "." else second


@dataclass
class _Survey:
    """A column's distinct cells, sorted by what they would be if it were of `type`."""

    type: Type
    counts: Counter[Cell]
    values: int = 0
    words: list[Cell] = field(default_factory=list)
    failed: list[Cell] = field(default_factory=list)
    bounds: list[str] = field(default_factory=list)
    twofold: list[str] = field(default_factory=list)
    proofs: dict[int, Cell] = field(default_factory=dict)
    """For each of the two conventions, a cell that fits only that one."""

    def __post_init__(self) -> None:
        for cell in self.counts if self.type != "category" else ():
            if self.type == "number" and 0 in self.proofs and is_plain(cell):  # It can show nothing new.
                self.values += 1
                continue
            first, second = _READINGS[self.type](cell)
            if (first is None and second is None) or first in (np.inf, -np.inf):
                (self.failed if FAILED.fullmatch(as_text(cell)) else self.words).append(cell)
                continue
            self.values += 1
            if first is None or second is None:
                self.proofs.setdefault(int(first is None), cell)
            elif first != second:
                self.twofold.append(str(cell))
            if isinstance(cell, str) and BOUND.search(cell):
                self.bounds.append(cell)

    @property
    def gaps(self) -> list[Cell]:
        """A few words that recur were written for "no value". A rare one is a slip."""
        plain = [word for word in self.words if not re.search("[0-9]", str(word))]
        common = self.rows(plain) > STRAY * self.counts.total()
        return [word for word in plain if common or self.counts[word] >= _OFTEN] if len(plain) <= FEW else []

    @property
    def short_years(self) -> list[str]:
        dates = self.counts.keys() - {*self.words, *self.failed} if self.type == "date" else ()
        return [text for text in map(as_text, dates) if not re.search("[0-9]{4}", text.partition(":")[0])]

    @property
    def fits(self) -> bool:
        if self.words or self.bounds:  # Among a few codes, each of these is one more code.
            stray = self.rows(self.words) - self.rows(self.gaps)
            return self.values > FEW and stray <= STRAY * self.counts.total()
        padded = self.values <= _MOST_CODES and any(re.fullmatch("0[0-9]+", str(c)) for c in self.counts)
        return not padded

    def rows(self, cells: list[Cell] | list[str]) -> int:
        return sum(self.counts[cell] for cell in cells)


def decide_forms(
    columns: Mapping[str, np.ndarray], declared: Mapping[str, Type], where: object
) -> tuple[dict[str, Form], list[str]]:
    """Return each column's form, and warnings of the cells that are not read as they are written."""
    surveys = {name: _survey(name, cells, declared.get(name)) for name, cells in columns.items()}
    proofs: dict[str, dict[int, str]] = {"number": {}, "date": {}, "category": {}}
    for name, survey in surveys.items():
        proofs[survey.type] |= {way: f"{cell} in {name!r}" for way, cell in survey.proofs.items()}
    if len(marks := proofs["number"]) > 1:
        raise HealSplitError(
            f"{where} has {marks[1]} and {marks[0]}. Use one decimal mark throughout, or name a column of "
            "codes in columns.categories."
        )
    forms, warnings = {}, []
    for name, survey in surveys.items():
        forms[name] = _form(name, survey, list(survey.proofs or proofs[survey.type]), where)
        unproven = survey.twofold if survey.type == "number" and not marks else []
        codes = " If they are codes, name the column in columns.categories." if survey.gaps else ""
        for cells, meaning, remedy in (
            ([*survey.failed, *survey.gaps], "gaps", codes),
            (survey.bounds, "the number itself", ""),
            (unproven, "decimals, and not as thousands", ""),
            (survey.short_years, "dates from 1969 to 2068", " For other years, write all four digits."),
        ):
            if cells and survey.type != "category":
                examples = first_few(sorted(repr(as_text(cell)[:40]) for cell in cells), 3)
                warnings.append(
                    f"In {name!r}, {survey.rows(cells):,} cells count as {meaning}: {examples}.{remedy}"
                )
    return forms, warnings


def notation_warnings(columns: Mapping[str, np.ndarray], forms: Mapping[str, Form]) -> list[str]:
    """Of a later file that shows another notation than `forms`, which still settle its twofold cells."""
    surveys = {
        name: _survey(name, columns[name], form.type)
        for name, form in forms.items()
        if form.notation and columns[name].dtype == object
    }
    shown = {(s.type, way): cell for s in surveys.values() for way, cell in s.proofs.items()}
    return [
        f"It has {other}, but the model reads {min(survey.twofold)} in {name!r} as it reads {notation}. "
        "If that is wrong, write the file in the model's notation."
        for name, survey in surveys.items()
        if survey.twofold and (notation := forms[name].notation)
        if (other := shown.get((survey.type, int(notation in _FIRST_WAY))))
    ]


def _survey(name: str, cells: np.ndarray, declared: Type | None) -> _Survey:
    if cells.dtype != object and not declared:
        return _Survey("number", Counter(cells[np.isinf(cells)].tolist()))
    counts = Counter(filterfalse(is_gap, cells.tolist()))
    if declared:
        return _Survey(declared, counts)
    if (numbers := _Survey("number", counts)).fits:
        return numbers
    return (
        dates if (dates := _Survey("date", counts)).fits else _Survey("category", counts, words=numbers.words)
    )


def _decoration(name: str, survey: _Survey, where: object) -> str:
    """As categories, such amounts would be too rare to learn from, unless they are a few common steps."""
    if len(survey.counts) <= max(FEW, min(_MOST_STEPS, survey.counts.total() / _ROWS_A_STEP)):
        return ""
    shapes = {str(word): re.sub(r"-?[0-9](?:[0-9., ]*[0-9])?", "#", str(word)) for word in survey.words}
    shape, count = Counter(shapes.values()).most_common(1)[0]
    if count < len(shapes) / 2 or not _DECORATED.fullmatch(shape):
        return ""
    example = min(word for word in shapes if shapes[word] == shape)
    return (
        f"{where}: the column {name!r} has values like {example!r}. Write plain numbers, or name it in "
        "columns.categories or columns.ignore."
    )


def _form(name: str, survey: _Survey, ways: list[int], where: object) -> Form:
    """`ways` are the conventions that the column, or else its file, is proven to use."""
    if survey.type == "category":
        return Form("category", doubt=_decoration(name, survey, where) if survey.words else "")
    gaps, proven = tuple(sorted({*map(as_category, survey.gaps)})), len(ways) == 1
    if survey.type == "date":
        if proven or not survey.twofold:
            return Form("date", DATES[ways[0] if proven else 2], gaps, proven)
        doubt = (
            f"{where}: in {name!r}, {min(survey.twofold)} could have the day or the month first. Write dates "
            "like 2024-12-31, or name the column in columns.categories or columns.ignore."
        )
        return Form("date", DATES[0], gaps, doubt=doubt)
    if not proven and (commas := [cell for cell in survey.twofold if "," in cell]):
        raise HealSplitError(
            f"{where}: in {min(commas)} in {name!r}, the comma could mark decimals or thousands. Save "
            "numbers with a decimal point, and without thousands separators."
        )
    if ways == [1]:
        return Form("number", "1.234,5" if _any_has(".", survey) else "1234,5", gaps, proven)
    return Form("number", "1,234.5" if _any_has(",", survey) else "1234.5", gaps, proven)


def _any_has(separator: str, survey: _Survey) -> bool:
    return bool(
        {cell for cell in survey.counts if isinstance(cell, str) and separator in cell} - {*survey.words}
    )
