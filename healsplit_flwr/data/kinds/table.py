"""A row is stored as one float for each of the layout's columns: a number, a category's place, or NaN."""

import json
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from torch import Tensor, nn

from healsplit_flwr.data.cells import BOUND, GAPS, LONGEST_NAME, as_category, date_readings, number_readings
from healsplit_flwr.data.kinds.base import Kind
from healsplit_flwr.data.schema import (
    DATES,
    FEW,
    Form,
    Notation,
    Type,
    decide_forms,
    notation_warnings,
    read_columns,
)
from healsplit_flwr.data.source import first_few
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.seeds import generator

MOST_COLUMNS, MOST_CATEGORIES = 4096, 100
RULES = {
    "columns": "Names are compared in lower case, with _ for each run of spaces and hyphens.",
    "gaps": sorted(GAPS),
    "gap": "NaN, for an absent column and for a cell that is, stripped and in lower case, one of gaps.",
    "category": (
        "Its place in categories after str.casefold, one space for each run of white space, NFC and a cut "
        f"to {LONGEST_NAME} letters. Else the place of the first that is the same number or date. Else -1."
    ),
    "number": (
        "Its value, or the 0.3 of <0.3. The column's notation settles 1,250 and 1.250. NaN for infinity, "
        "a spreadsheet's error and the column's own gaps."
    ),
    "date": "In a column whose notation is a date: days since 1970-01-01 00:00 UTC, with their fraction.",
}
"""For an export's description."""
_FEWEST_VALUES, _FEWEST_OF_A_CATEGORY = 10, 5
"""A site tells nothing of fewer, so that no summary is one person's."""
_FEWEST_SITES = 3
_LARGEST = 1e30
_MANY_RARE, _FAR, _VERY_FAR = 0.2, 10, 50
_UNAGREED = {"number": (0, 1), "date": (50 * 365, 365)}
_TOO_NOISY = "too few rows of a site share them for its epsilon (columns.numbers keeps numeric ones)"
_Name = Annotated[str, Field(max_length=LONGEST_NAME)]


class Column(BaseModel, allow_inf_nan=False):
    """It holds numbers, unless it has `categories`."""

    center: float = Field(default=0, ge=-_LARGEST, le=_LARGEST)
    scale: float = Field(default=1, ge=0, le=_LARGEST)
    categories: list[_Name] | None = None
    notation: Notation | None = None
    """Of its numbers or dates. Without one, each file's own holds."""
    gaps: Annotated[list[_Name], Field(max_length=FEW)] = []
    noised: bool = False
    """Whether its type was chosen under noise. Training then takes a cell of another type for a gap."""

    @property
    def form(self) -> Form:
        if self.categories is not None:
            return Form("category")
        return Form("date" if self.notation in DATES else "number", self.notation, tuple(self.gaps))

    def far_values(self, values: np.ndarray) -> np.ndarray:
        """None, where too few sites had the column to agree on its center and scale."""
        if (self.center, self.scale) in _UNAGREED.values():
            return values[:0]
        distances = np.abs(values - self.center)
        # A skewed column has a few far values by nature, but not a quarter of them.
        many = np.sum(distances > _FAR * self.scale) > np.sum(distances >= 0) / 4
        return values[distances > (_FAR if many else _VERY_FAR) * self.scale]


_COLUMNS = TypeAdapter(dict[_Name, Column])


@dataclass(frozen=True)
class Frame:
    """A site's own columns: floats with NaN for a gap, or texts with "" for one."""

    columns: dict[str, np.ndarray]
    size: int
    cells: dict[str, np.ndarray] = field(default_factory=dict)
    """As they were written, for a model that reads a column in another way."""
    forms: dict[str, Form] = field(default_factory=dict)
    """How the `cells` became the `columns`."""

    def __getitem__(self, rows: np.ndarray) -> "Frame":
        columns, cells = ({n: v[rows] for n, v in part.items()} for part in (self.columns, self.cells))
        return Frame(columns, len(rows), cells, self.forms)

    def without_rare_names(self) -> "Frame":
        """A column of texts that hardly recur, such as ids, enters no layout."""
        kept = {
            name: values
            for name, values in self.columns.items()
            if values.dtype != object
            or max(Counter(values[values != ""].tolist()).values(), default=0) >= _FEWEST_OF_A_CATEGORY
        }
        return Frame(kept, self.size)


class Table(Kind):
    noun, has_layout = "rows", True

    @cached_property
    def columns(self) -> dict[str, Column]:
        return _COLUMNS.validate_json(self.task.layout)

    @property
    def _is_noised(self) -> bool:
        return any(column.noised for column in self.columns.values())

    @property
    def description(self) -> str:
        types = [column.form.type for column in self.columns.values()]
        dates = f", {types.count('date')} dates" if "date" in types else ""
        return f"rows of {types.count('number')} numbers{dates} and {types.count('category')} categories"

    def listing(self) -> list[str]:
        named = {
            title: [repr(name) for name, column in self.columns.items() if column.form.type == kind]
            for kind, title in (("number", "Numbers"), ("date", "Dates"), ("category", "Categories"))
        }
        return [f"{title}: {', '.join(names)}." for title, names in named.items() if names]

    def example(self, count: int) -> Tensor:
        return torch.randn(count, len(self.columns), generator=generator("example", count)).round()

    def preparation(self) -> nn.Module:
        return _Encoder(list(self.columns.values()))

    def summarize(self, values: Frame, rows: np.ndarray) -> Any:
        for form in values.forms.values():
            if form.doubt:
                raise HealSplitError(form.doubt)
        found = {name: _summary(values, name, rows) for name in values.columns}
        return {name: column.model_dump(exclude_unset=True) for name, column in found.items() if column}

    def agree(self, summaries: Sequence[Any]) -> str:
        reports: dict[str, list[Column]] = {}
        for summary in summaries:
            with suppress(ValidationError):
                for name, column in list(_COLUMNS.validate_python(summary).items())[:MOST_COLUMNS]:
                    reports.setdefault(name, []).append(column)
        names = sorted(sorted(reports, key=lambda name: (-len(reports[name]), name))[:MOST_COLUMNS])
        agreed = {name: _agreed(reports[name], min(_FEWEST_SITES, len(summaries))) for name in names}
        for name in names:
            if all(column.noised for column in reports[name]):
                agreed[name].noised = True
        useful = {name: c.model_dump(exclude_unset=True) for name, c in agreed.items() if c.categories != []}
        if not useful:
            raise HealSplitError(
                f"No column is left to learn from. One needs {_FEWEST_VALUES} numbers at a site, or a value "
                f"that occurs {_FEWEST_OF_A_CATEGORY} times there. Use fewer clients, or add rows. "
                "For texts, set dataset to text, and name their column in columns.text."
            )
        return json.dumps(useful)

    def arrange(self, values: Frame) -> np.ndarray:
        columns, causes = self._reread(values)
        if causes and not self._is_noised:
            raise HealSplitError(
                f"{len(causes):,} rows do not fit the model's columns. For example, {min(causes.values())}. "
                "Correct those cells, or leave them empty."
            )
        return self._stored(columns, values.size)

    def review(self, values: Frame, *, inherited: bool) -> list[str]:
        columns, reasons = self._reread(values)[0], dict[str, list[str]]()
        for name in sorted(values.columns.keys() - self.columns.keys()):
            why = "the earlier model does not take them" if inherited else _why_useless(values.columns[name])
            why = _TOO_NOISY if self._is_noised and not inherited else why
            reasons.setdefault(why, []).append(repr(name))
        left_out = [f"Left out, because {why}: {', '.join(names)}." for why, names in reasons.items()]
        return left_out + self._unseen(columns, 0 if inherited else _MANY_RARE)

    def read_later(
        self, cells: Mapping[str, np.ndarray], where: str
    ) -> tuple[np.ndarray, dict[int, str], list[str]]:
        """Return the stored rows, why some cannot be read, and warnings.

        Where the layout has the notations, no row has any part in how another one is read.
        """
        forms = {name: self.columns[name].form for name in cells}
        warnings = notation_warnings(cells, forms)
        unsettled: dict[str, Type] = {name: "number" for name in cells if forms[name] == Form("number")}
        own = decide_forms({name: cells[name] for name in unsettled}, unsettled, where)[0]
        columns, causes = read_columns(
            cells, forms | {name: Form("number", own[name].notation) for name in own}
        )
        return (
            self._stored(columns, len(next(iter(cells.values())))),
            causes,
            warnings + self._unseen(columns, 0),
        )

    def _stored(self, columns: Mapping[str, np.ndarray], size: int) -> np.ndarray:
        stored = np.full((size, len(self.columns)), np.nan, np.float32)
        for place, (name, column) in enumerate(self.columns.items()):
            if (values := columns.get(name)) is not None:
                numeric = column.categories is None
                stored[:, place] = values.clip(-_LARGEST, _LARGEST) if numeric else _places(values, column)
        return stored

    def _unseen(self, columns: Mapping[str, np.ndarray], least: float) -> list[str]:
        """Warnings of what the model does not know. Values count if they fill more than `least`."""
        absent = first_few((repr(name) for name in self.columns if name not in columns), 50)
        warnings = [f"The data lacks {absent}, which count as gaps."] if absent else []
        for name, values in columns.items():
            if (column := self.columns[name]).categories is not None:
                if len(new := values[_places(values, column) < 0]) > least * len(values):
                    warnings.append(
                        f"In {name!r}, {len(new):,} of {len(values):,} rows have a category that the model "
                        f"has not seen, or too rarely: {first_few(repr(n[:40]) for n in sorted(set(new)))}. "
                        f"It knows {first_few(repr(known[:40]) for known in column.categories)}."
                    )
            elif len(far := column.far_values(values)) > least * len(values):
                middle, usual = _shown(statistics.median_low(far), column), _shown(column.center, column)
                warnings.append(
                    f"{len(far):,} of {len(values):,} values of {name!r} lie near {middle}, and the model "
                    f"has seen most near {usual}. Check them and their unit."
                )
        return warnings

    def _reread(self, values: Frame) -> tuple[dict[str, np.ndarray], dict[int, str]]:
        """A site's own reading stands if it has the layout's type, and the same or a proven notation."""

        def stands(name: str) -> bool:
            own, agreed = values.forms[name], self.columns[name].form
            return own.type == agreed.type and (own.proven or agreed.notation in (None, own.notation))

        again = {
            name: cells for name, cells in values.cells.items() if name in self.columns and not stands(name)
        }
        columns, causes = read_columns(again, {name: self.columns[name].form for name in again})
        return {name: own for name, own in values.columns.items() if name in self.columns} | columns, causes

    def show(self, stored: np.ndarray) -> str:
        cells = zip(self.columns.items(), stored.tolist(), strict=True)
        return "\n".join(f"{name}: {_shown(v, column)}" for (name, column), v in cells if not np.isnan(v))


def _shown(value: float, column: Column) -> str:
    if column.categories is not None:
        return [*column.categories, "rare"][int(value)]
    return (
        str(np.datetime64(int(np.clip(value // 1, -1e6, 3e6)), "D"))
        if column.notation in DATES
        else f"{value:g}"
    )


def _places(names: np.ndarray, column: Column) -> np.ndarray:
    """A spreadsheet turns the code 01067 into 1067, which must stay the same category."""

    def meaning(name: str) -> object:
        values = (*number_readings(name), *date_readings(name)) if not BOUND.search(name) else ()
        return next(((way // 2, value) for way, value in enumerate(values) if value is not None), name)

    places: dict[str, float] = {name: place for place, name in enumerate(column.categories or ())}
    alike = {meaning(name): place for name, place in reversed(places.items())}
    places |= {name: alike.get(meaning(name), -1) for name in set(names) - places.keys()} | {"": np.nan}
    return np.array([places[name] for name in names.tolist()], np.float32)


def _why_useless(values: np.ndarray) -> str:
    if values.dtype == object and (values != "").any():
        return f"they are not numbers or dates, and no site has a value {_FEWEST_OF_A_CATEGORY} times"
    return f"no site has {_FEWEST_VALUES} values in them"


def _summary(values: Frame, name: str, rows: np.ndarray) -> Column | None:
    cells = values.columns[name][rows]
    if cells.dtype == object:
        names, counts = np.unique(cells[cells != ""], return_counts=True)
        common = [
            place for place in np.argsort(-counts, kind="stable") if counts[place] >= _FEWEST_OF_A_CATEGORY
        ]
        return Column(categories=names[common[:MOST_CATEGORIES]].tolist()) if len(names) else None
    if len(numbers := cells[~np.isnan(cells)].clip(-_LARGEST / 2, _LARGEST / 2)) < _FEWEST_VALUES:
        return None
    low, middle, high = np.quantile(numbers, [0.25, 0.5, 0.75])
    scale = float(f"{(high - low) / 1.35 or np.abs(numbers - middle).mean() * 2:.2g}")
    # Rounded, because a median is some row's own value.
    column = Column(center=round(middle / scale * 4) / 4 * scale if scale else 0, scale=scale)
    if form := values.forms.get(name):
        column.notation = form.notation
        if form.gaps:
            # In the whole file: a simulation deals its rows out, and `predict` must still read all of them.
            words = Counter(map(as_category, values.cells[name][np.isnan(values.columns[name])]))
            column.gaps = [word for word in form.gaps if words[word] >= _FEWEST_OF_A_CATEGORY]
    return column


def _agreed(reports: list[Column], fewest: int) -> Column:
    numeric = [column for column in reports if column.categories is None]
    if 2 * len(numeric) <= len(reports):
        named = (name for column in reports for name in (column.categories or [])[:MOST_CATEGORIES])
        return Column(categories=sorted(set(named)))
    dated = 2 * sum(column.notation in DATES for column in numeric) > len(numeric)
    numeric = [column for column in numeric if (column.notation in DATES) == dated]
    # Among fewer, one site would set the median. The encoding's logarithm then has to do alone.
    if len(varied := [column for column in numeric if column.scale > 1 / _LARGEST]) < fewest:
        center, scale = _UNAGREED["date" if dated else "number"]
    else:
        center, scale = (statistics.median(getattr(c, key) for c in varied) for key in ("center", "scale"))
    agreed = Column(center=center, scale=scale)
    if notations := sorted(column.notation for column in numeric if column.notation):
        agreed.notation = statistics.mode(notations)
    if words := Counter(word for column in numeric for word in sorted({*column.gaps})):
        agreed.gaps = sorted(word for word, _ in words.most_common(FEW))
    return agreed


class _Encoder(nn.Module):
    """A number is centered, scaled and damped; a category is one-hot; and each gap has a flag."""

    numbers: Tensor
    centers: Tensor
    scales: Tensor
    owners: Tensor
    places: Tensor

    def __init__(self, columns: Sequence[Column]) -> None:
        super().__init__()
        numbers = [place for place, column in enumerate(columns) if column.categories is None]
        slots = [
            (owner, place) for owner, c in enumerate(columns) for place in range(len(c.categories or ()))
        ]
        self.register_buffer("numbers", torch.tensor(numbers, dtype=torch.int64))
        self.register_buffer("centers", torch.tensor([columns[place].center for place in numbers]).float())
        self.register_buffer("scales", torch.tensor([columns[place].scale for place in numbers]).float())
        self.register_buffer("owners", torch.tensor([owner for owner, _ in slots], dtype=torch.int64))
        self.register_buffer("places", torch.tensor([place for _, place in slots]).float())

    def forward(self, rows: Tensor) -> Tensor:
        numbers = ((rows.index_select(1, self.numbers) - self.centers) / self.scales).nan_to_num(0).asinh()
        categories = rows.index_select(1, self.owners) == self.places
        return torch.cat([numbers, categories.float(), rows.isnan().float()], 1)
