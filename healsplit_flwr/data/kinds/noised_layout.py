"""A table's layout from noised releases alone. Each cell is read by itself, so no row bears on another.

First each site names the columns and categories that many of its rows share. Then two histograms of every
numeric column give its center and scale: one over all magnitudes, and a finer one where that found values.
"""

import json
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from healsplit_flwr.data.cells import Cell, as_category, date_readings, number_readings
from healsplit_flwr.data.frames import column_name
from healsplit_flwr.data.kinds.table import MOST_COLUMNS, Column, Frame, Table
from healsplit_flwr.data.schema import DATES, FEW, Notation, Type, read_columns
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.privacy.ledger import Account, Terms
from healsplit_flwr.privacy.noise import MOST_KEYS
from healsplit_flwr.types import Task

_NAMES_SHARE, _HISTOGRAM_SHARE = 0.04, 0.02
SHARE = _NAMES_SHARE + 2 * _HISTOGRAM_SHARE
"""Of a run's squared mu."""
_POWERS = [4.0**power for power in range(-6, 21)]
_MAGNITUDES = [*(-power for power in reversed(_POWERS)), *_POWERS]
_FEWEST_BINS, _MOST_BINS = 8, 128
_CLEAR = 4
"""In deviations of the noise."""
_USUAL_NAMES = 50
_NAMES = TypeAdapter(list[tuple[str, Notation | None, str]])
"""A column with the notation of its numbers or dates, or else with one of its categories."""


class Question(BaseModel, allow_inf_nan=False):
    """Without `columns`, it asks for names. With them, for a histogram of each between its `edges`."""

    step: int = 0
    columns: dict[str, Column] = Field(default={}, max_length=MOST_COLUMNS)
    edges: list[Annotated[list[float], Field(max_length=_MOST_BINS + 1)]] = []


Ask = Callable[[Question], Sequence[tuple[Terms, Any]]]
"""Returns each site's terms and answer. Any answer may be hostile."""


def answer(
    question: Question, account: Account, rows: Frame, groups: np.ndarray, declared: Mapping[str, Type]
) -> Any:
    """A site's part. `groups` has one value for each patient, or else for each row."""
    if not question.columns:
        return [*map(json.loads, account.select(name_weights(rows, groups, declared), _NAMES_SHARE))]
    counts = histograms(question, rows, groups), math.sqrt(len(question.columns)), _HISTOGRAM_SHARE
    return account.release(f"layout {question.step}", {"histograms": counts})["histograms"].tolist()


def name_weights(rows: Frame, groups: np.ndarray, declared: Mapping[str, Type]) -> dict[str, float]:
    """Each patient spreads a weight of length 1 evenly over the names that their cells bear out."""
    types, named = {column_name(name): kind for name, kind in declared.items()}, dict[int, set[str]]()
    for name, cells in rows.cells.items():
        keys = {cell: _key(name, cell, types.get(name)) for cell in set(cells.tolist()) if as_category(cell)}
        for group, cell in zip(groups.tolist(), cells.tolist(), strict=True):
            if cell in keys:
                named.setdefault(group, set()).add(keys[cell])
    weights = dict[str, float]()
    for own in (sorted(keys)[:MOST_KEYS] for keys in named.values()):
        weights |= {key: weights.get(key, 0) + len(own) ** -0.5 for key in own}
    return weights


def histograms(question: Question, rows: Frame, groups: np.ndarray) -> torch.Tensor:
    """(columns, bins). A patient adds 1 at most to each column, spread over their rows."""
    counts = np.zeros((len(question.columns), 1 + max(map(len, question.edges), default=0)))
    _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    forms = {name: c.form for name, c in question.columns.items() if name in rows.cells and c.notation}
    read = read_columns(rows.cells, {name: form for name, form in forms.items() if form.type != "category"})[
        0
    ]
    for own, name, edges in zip(counts, question.columns, question.edges, strict=False):
        if name in read:
            bins = np.searchsorted(sorted(edges), read[name], "right")
            np.add.at(own, bins, np.isfinite(read[name]) / sizes[places])
    return torch.from_numpy(counts)


def with_gaps_for_misfits(task: Task) -> Task:
    """Whatever layout a site is sent, no cell may cause an error. That would tell what the cell holds."""
    if task.kind != "table" or not task.layout:
        return task
    columns = {name: column | {"noised": True} for name, column in json.loads(task.layout).items()}
    return replace(task, layout=json.dumps(columns))


def _key(column: str, cell: Cell, declared: Type | None) -> str:
    notation: Notation | None = None
    if declared in (None, "number") and (numbers := number_readings(cell)) != (None, None):
        notation = "1234,5" if numbers[0] is None else "1234.5"
    elif declared in (None, "date") and (dates := date_readings(cell)) != (None, None):
        notation = DATES[0] if dates[1] is None else DATES[1] if dates[0] is None else DATES[2]
    return json.dumps([column, notation, "" if notation else as_category(cell)])


def agree(task: Task, declared: Mapping[str, Type], ask: Ask) -> dict[str, Any]:
    """The coordinator's part. It returns one summary, which stands for all sites."""
    named: list[list[tuple[str, Notation | None, str]]] = []
    for _, names in ask(Question()):
        with suppress(ValidationError):
            named.append(_NAMES.validate_python(names))
    # Every further name adds noise to the model, so no site may bring many more than the others.
    most = max(_USUAL_NAMES, 3 * statistics.median_low([*map(len, named)] or [0]))
    known = {column_name(name): kind for name, kind in declared.items() if kind != "category"}
    given: list[tuple[str, Notation | None, str]] = [
        (name, DATES[2] if kind == "date" else "1234.5", "") for name, kind in known.items()
    ]
    try:
        layout = Table(task).agree([_summary([*given, *names[:most]]) for names in named])
    except HealSplitError:
        raise HealSplitError(
            "The sites are too small for their epsilon: none has enough rows to name a column privately. "
            "Name the numeric ones in columns.numbers, use fewer and larger sites, or raise the epsilon. "
            "Check classes too: a real site leaves out rows with other labels, and only its own log says so."
        ) from None
    columns = Table(replace(task, layout=layout)).columns
    if numeric := {name: column for name, column in columns.items() if column.categories is None}:
        _scale(numeric, ask)
    return {name: c.model_dump(exclude_unset=True) | {"noised": True} for name, c in columns.items()}


def _summary(names: Sequence[tuple[str, Notation | None, str]]) -> dict[str, Any]:
    """As `Table.summarize` gives it. A column has the type of its most common name."""
    found: dict[str, list[tuple[Notation | None, str]]] = {}
    for column, notation, word in names:
        found.setdefault(column, []).append((notation, word))
    summary: dict[str, Any] = {}
    for column, entries in found.items():
        words, first = [word for _, word in entries if word], entries[0][0]
        alike = [each for each, _ in entries if each and (each in DATES) == (first in DATES)]
        # The plain notations are also those of the cells that prove nothing.
        notation = next((each for each in alike if each not in ("1234.5", DATES[2])), first)
        numbers = {"notation": notation, "gaps": words[:FEW], "scale": 0}
        summary[column] = numbers if first else {"categories": words}
    return summary


def _scale(columns: dict[str, Column], ask: Ask) -> None:
    """Set the center and the scale of each column whose values stand out from the noise."""
    counts, noise = _pooled(Question(step=1, columns=columns, edges=[_MAGNITUDES] * len(columns)), ask)
    spans, masses = {}, []
    for name, own in zip(columns, counts[:, 1:-1], strict=True):
        clear = np.flatnonzero(own > _CLEAR * noise)
        powers = np.abs(clear - (len(_POWERS) - 1))
        if powers.any():  # A column that is nearly always 0 has no scale to find.
            # Of so many bins, noise lifts one now and then. It must not stretch the span far.
            clear = clear[powers <= powers[(own[clear] * (powers > 0)).argmax()] + 1]
            spans[name] = _MAGNITUDES[clear[0]], _MAGNITUDES[clear[-1] + 1]
            masses.append(own[clear].sum())
    if not spans:
        return
    bins = int(np.clip(np.median(masses) / (_CLEAR * noise), _FEWEST_BINS, _MOST_BINS))
    edges = [np.linspace(*span, bins + 1).tolist() for span in spans.values()]
    counts, noise = _pooled(Question(step=2, columns={n: columns[n] for n in spans}, edges=edges), ask)
    for name, own, cuts in zip(spans, counts[:, 1:-1], np.array(edges), strict=True):
        weights = own * (own > noise * math.sqrt(2 * math.log(bins)))
        middles, width = (cuts[1:] + cuts[:-1]) / 2, cuts[1] - cuts[0]
        center = np.average(middles, weights=weights if weights.any() else None)
        spread = np.average(np.abs(middles - center), weights=weights if weights.any() else None)
        columns[name].center, columns[name].scale = float(center), float(max(1.25 * spread, width / 2))


def _pooled(question: Question, ask: Ask) -> tuple[np.ndarray, float]:
    """The sites' histograms together, and about the noise on a bin. A third of the sites move no bin far."""
    shape, sound, mus = (len(question.columns), len(question.edges[0]) + 1), [], []
    for terms, counts in ask(question):
        with suppress(OverflowError, TypeError, ValueError):
            if (own := np.array(counts, float)).shape == shape and (np.abs(own) < 1e15).all():
                sound.append(own)
                mus.append(terms.mu)
    if not sound:
        return np.zeros(shape), math.inf
    ordered, outer = np.sort(sound, 0), len(sound) // 3
    noise = math.sqrt(shape[0] * len(sound) / _HISTOGRAM_SHARE) / statistics.median(mus)
    return ordered.clip(ordered[outer], ordered[-1 - outer]).sum(0), noise
