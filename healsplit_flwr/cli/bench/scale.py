"""What grows with a federation: the round, the memory and detection."""

from pathlib import Path
from typing import Any

from rich.table import Table

from healsplit_flwr.cli.bench.playing import play_cells, ratios, repeated, spread
from healsplit_flwr.config import Settings
from healsplit_flwr.report.terminal import console
from healsplit_flwr.report.wording import percent
from healsplit_flwr.runs.sweep import SweepFolder
from healsplit_flwr.simulation.benchmark.local import detection_seconds
from healsplit_flwr.simulation.benchmark.memory import MemoryWatch
from healsplit_flwr.simulation.benchmark.rounds import PARTS, mean_round

_FEW = 10


def many_clients(settings: Settings, repeats: int, path: Path) -> dict[str, Any]:
    cases = {str(count): settings.only(Settings, clients=count) for count in (_FEW, settings.clients)}
    cells = repeated(cases, repeats)
    runs = {key: SweepFolder(path, []).cell(cell.name) for key, cell in cells.items()}
    play_cells(path, list(cells.values()), watch := MemoryWatch(list(runs.values())))
    skip = settings.rounds > 1  # The first round holds the workers' start-up.
    rounds = {name: [mean_round(runs[name, r], skip=skip) for r in range(repeats)] for name in cases}
    table = Table("Seconds a round", *(f"{name} clients" for name in cases), box=None)
    for part in (*PARTS, "round"):
        table.add_row(part, *(spread([one[part] for one in own]) for own in rounds.values()))
    times, peak = [[one["round"] for one in own] for own in rounds.values()], max(watch.peaks.values())
    table.add_row("ratio", *(spread(ratios(own, times[0])) for own in times))
    console().print(table)
    console().print(f"Peak memory: {peak:.2f} GB")
    return {"rounds_by_clients": rounds, "peak_gb": peak}


def memory(settings: Settings, repeats: int, path: Path) -> dict[str, Any]:
    cells = list(repeated({"run": settings}, repeats).values())
    runs = [SweepFolder(path, []).cell(cell.name) for cell in cells]
    watch = MemoryWatch(runs)
    play_cells(path, cells, watch)
    table = Table(
        "Run", "Peak GB", "Seconds a round", "Flower's share", "Caught", "Honest suspected", box=None
    )
    for number, run in enumerate(runs, 1):
        peak = max((size for (cell, _), size in watch.peaks.items() if cell == number), default=float("nan"))
        clients = (run.summary() or {})["clients"]
        later = mean_round(run, skip=settings.rounds > 1)  # The first round holds the workers' start-up.
        table.add_row(
            str(number),
            f"{peak:.2f}",
            f"{later['round']:.1f}",
            *map(
                percent,
                (later["Flower"] / later["round"], clients["attackers_caught"], clients["honest_suspected"]),
            ),
        )
    console().print(table)
    return {"peaks": [{"run": run, "round": at, "gb": size} for (run, at), size in watch.peaks.items()]}


def detection(settings: Settings, repeats: int, path: Path) -> dict[str, Any]:
    seconds = detection_seconds(settings, [6_000, 60_000], repeats=repeats)
    for size, values in seconds.items():
        console().print(f"Detection on {size:,} samples: {spread(values)} s")
    return {"seconds": seconds}
