"""A row is stored as one float for each of the layout's columns: a number, a category's place, or NaN."""

import json
import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from torch import Tensor, nn

from healsplit_flwr.data.kinds.base import Kind
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.seeds import generator

MOST_COLUMNS, MOST_CATEGORIES, LONGEST_NAME = 4096, 100, 200
_FEWEST_VALUES, _FEWEST_OF_A_CATEGORY = 10, 5
"""A site tells nothing of fewer, so that no summary is one person's."""
_FEWEST_SITES = 3
_LARGEST = 1e30
_Name = Annotated[str, Field(max_length=LONGEST_NAME)]


class Column(BaseModel, allow_inf_nan=False):
    """It holds numbers, unless it has `categories`."""

    center: float = Field(default=0, ge=-_LARGEST, le=_LARGEST)
    scale: float = Field(default=1, ge=0, le=_LARGEST)
    categories: list[_Name] | None = None


_COLUMNS = TypeAdapter(dict[_Name, Column])


@dataclass(frozen=True)
class Frame:
    """A site's own columns: floats with NaN for a gap, or texts with "" for one."""

    columns: dict[str, np.ndarray]
    size: int

    def __getitem__(self, rows: np.ndarray) -> "Frame":
        return Frame({name: values[rows] for name, values in self.columns.items()}, len(rows))


class Table(Kind):
    noun, has_layout = "rows", True

    @cached_property
    def columns(self) -> dict[str, Column]:
        return _COLUMNS.validate_json(self.task.layout)

    @property
    def description(self) -> str:
        numbers = sum(column.categories is None for column in self.columns.values())
        return f"rows of {numbers} numbers and {len(self.columns) - numbers} categories"

    def example(self, count: int) -> Tensor:
        return torch.randn(count, len(self.columns), generator=generator("example", count)).round()

    def preparation(self) -> nn.Module:
        return _Encoder(list(self.columns.values()))

    def summarize(self, values: Frame, rows: np.ndarray) -> Any:
        found = {name: _summary(cells[rows]) for name, cells in values.columns.items()}
        return {name: column.model_dump(exclude_unset=True) for name, column in found.items() if column}

    def agree(self, summaries: Sequence[Any]) -> str:
        reports: dict[str, list[Column]] = {}
        for summary in summaries:
            with suppress(ValidationError):
                for name, column in list(_COLUMNS.validate_python(summary).items())[:MOST_COLUMNS]:
                    reports.setdefault(name, []).append(column)
        names = sorted(sorted(reports, key=lambda name: (-len(reports[name]), name))[:MOST_COLUMNS])
        agreed = {name: _agreed(reports[name], min(_FEWEST_SITES, len(summaries))) for name in names}
        useful = {name: c.model_dump(exclude_unset=True) for name, c in agreed.items() if c.categories != []}
        if not useful:
            raise HealSplitError(
                f"No column is left to learn from. One needs {_FEWEST_VALUES} numbers at a site, or a value "
                f"that occurs {_FEWEST_OF_A_CATEGORY} times there. Use fewer clients, or add rows."
            )
        return json.dumps(useful)

    def arrange(self, values: Frame) -> np.ndarray:
        stored = np.full((values.size, len(self.columns)), np.nan, np.float32)
        for place, (name, column) in enumerate(self.columns.items()):
            if (cells := values.columns.get(name)) is None:
                continue
            if column.categories is not None:
                places = {category: number for number, category in enumerate(column.categories)} | {
                    "": np.nan
                }
                texts = cells.tolist() if cells.dtype == object else map(as_category, cells.tolist())
                stored[:, place] = [places.get(text, -1) for text in texts]
            elif cells.dtype == object:
                raise HealSplitError(f"The column {name!r} holds text here, and numbers at most other sites.")
            else:
                stored[:, place] = cells.clip(-_LARGEST, _LARGEST)
        return stored

    def show(self, stored: np.ndarray) -> str:
        cells = (
            f"{name}: {value:g}"
            if column.categories is None
            else f"{name}: {[*column.categories, 'rare'][int(value)]}"
            for (name, column), value in zip(self.columns.items(), stored.tolist(), strict=True)
            if not np.isnan(value)
        )
        return "\n".join(cells)


def as_category(number: float) -> str:
    return "" if np.isnan(number) else f"{number:.15g}"


def _summary(cells: np.ndarray) -> Column | None:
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
    return Column(center=round(middle / scale * 4) / 4 * scale if scale else 0, scale=scale)


def _agreed(reports: list[Column], fewest: int) -> Column:
    numeric = [column for column in reports if column.categories is None]
    if 2 * len(numeric) <= len(reports):
        named = (name for column in reports for name in (column.categories or [])[:MOST_CATEGORIES])
        return Column(categories=sorted(set(named)))
    # Among fewer, one site would set the median. The encoding's logarithm then has to do alone.
    if len(varied := [column for column in numeric if column.scale > 1 / _LARGEST]) < fewest:
        return Column(center=0, scale=1)
    return Column(**{key: statistics.median(getattr(c, key) for c in varied) for key in ("center", "scale")})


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
