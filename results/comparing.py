"""From measured rows to a table's cells, and to what may be claimed of them."""

from dataclasses import dataclass
from statistics import mean, stdev

from healsplit_flwr.errors import HealSplitError
from results.layout import Column, Row, Table
from results.measured import Measured

_LEAST_LEAD, _LEAST_LEAD_ON_ONE_SEED = 0.3, 2.0


@dataclass(frozen=True)
class Score:
    column: Column
    values: list[float]
    """By seed, from 0 on."""

    @classmethod
    def of(cls, measured: Measured, row: Row, column: Column) -> "Score":
        """A baseline gets its best round on validation data, if that is better on average than its last."""
        trials = row.trials(column)
        if missing := [trial for trial in trials if trial not in measured]:
            raise HealSplitError(f"measured.csv lacks {missing[0]}. Measure its table.")
        last = [float(measured[trial][column.metric]) for trial in trials]
        key = f"best-{column.metric}"
        kept = [float(measured[t][key]) for t in trials if t.is_baseline and measured[t].get(key)]
        return cls(column, max(last, kept, key=sum) if len(kept) == len(last) else last)

    @property
    def mean(self) -> float:
        return mean(self.values)

    def __str__(self) -> str:
        if len(self.values) < 2:
            return f"{self.mean:.1f}" if self.values else ""
        return f"{self.mean:.1f}±{stdev(self.values):.1f}"


def scores(measured: Measured, table: Table, row: Row) -> list[Score]:
    return [Score.of(measured, row, column) for column in table.columns]


def best(rivals: list[Score]) -> Score | None:
    return max((rival for rival in rivals if rival.values), key=lambda rival: rival.mean, default=None)


def lead(ours: Score, rival: Score | None) -> str:
    """The difference of the means. A tie, unless it matters and is twice its standard error, seed by seed."""
    if rival is None:
        return ""
    gaps = [one - other for one, other in zip(ours.values, rival.values, strict=False)]
    noise = 2 * stdev(gaps) / len(gaps) ** 0.5 if len(gaps) > 1 else _LEAST_LEAD_ON_ONE_SEED
    if abs(gap := ours.mean - rival.mean) <= max(_LEAST_LEAD, noise):
        return "tie"
    return f"{gap:+.1f}" if gap > 0 else f"**{gap:.1f}**"
