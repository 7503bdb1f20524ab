"""What a table is made of, and which trials each of its cells shows."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from results.trials import Trial


@dataclass(frozen=True)
class Column:
    label: str
    changes: str = ""
    metric: str = "accuracy"
    seeds: int = 3
    peer: str = ""


@dataclass(frozen=True)
class Row:
    label: str
    data: str
    changes: str = ""
    seeds: dict[str, int] = field(default_factory=dict)
    """For a column's label, or for `*`, where it differs from the column's own. 0 leaves the cell empty."""
    paper: tuple[float, ...] = ()
    """The paper's figures for the first columns."""

    def trials(self, column: Column) -> list[Trial]:
        count = self.seeds.get(column.label, min(self.seeds.get("*", column.seeds), column.seeds))
        changes = " ".join(sorted(f"{self.changes} {column.changes}".split()))
        return [Trial(self.data, changes, seed, column.peer) for seed in range(count)]


@dataclass(frozen=True)
class Table:
    corner: str
    columns: list[Column]
    rows: list[Row]
    lead: bool = True
    """Whether to compare the first column with the best of the others."""

    def row(self, label: str) -> Row:
        return {row.label: row for row in self.rows}[label]

    def trials(self) -> Iterator[Trial]:
        for row in self.rows:
            for column in self.columns:
                yield from row.trials(column)


@dataclass(frozen=True)
class Control:
    """A part of the method, and the same case without it."""

    part: str
    case: Row
    without: Column
    whole: Column = Column("HealSplit")


def against(strategy: str, label: str = "", *, seeds: int = 3) -> Column:
    return Column(label or f"`{strategy}`", f"strategy={strategy}", seeds=seeds)
