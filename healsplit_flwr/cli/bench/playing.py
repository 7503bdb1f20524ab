"""What the measurements share."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path

from healsplit_flwr.cli.sweep import play, require_finished
from healsplit_flwr.config import Settings
from healsplit_flwr.runs.sweep import Cell, SweepFolder


def repeated(cases: Mapping[str, Settings], repeats: int) -> dict[tuple[str, int], Cell]:
    """The cases take turns, so that a machine whose speed drifts favors none."""
    return {
        (name, repeat): Cell(settings.only(Settings, seed=settings.seed + repeat))
        for repeat in range(repeats)
        for name, settings in cases.items()
    }


def warmed(cells: Iterable[Cell]) -> list[Cell]:
    """Put a small cell before each seed's, in which the workers read the data that this seed has split."""
    played = []
    for _, (first, *others) in groupby(cells, lambda cell: cell.settings.seed):
        small = first.settings.only(
            Settings, rounds=1, samples_per_round=first.settings.batch_size, findings="off"
        )
        played += [Cell(small), first, *others]
    return played


def ratios(values: Sequence[float], bases: Sequence[float]) -> list[float]:
    return [value / base for value, base in zip(values, bases, strict=True)]


def play_cells(path: Path, cells: Sequence[Cell], watch: Callable[[], None] = lambda: None) -> SweepFolder:
    distinct = list({cell.name: cell for cell in cells}.values())
    sweep = SweepFolder.prepare(path, distinct)
    require_finished(play(sweep, distinct, watch), sweep)
    return sweep


def spread(values: Sequence[float], digits: int = 2) -> str:
    deviation = f" ± {statistics.stdev(values):,.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):,.{digits}f}{deviation}"
