"""`healsplit bench`."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from healsplit_flwr.cli.options import Layers, with_settings
from healsplit_flwr.cli.sweep import play, require_finished
from healsplit_flwr.config import Settings, load_settings
from healsplit_flwr.config.choices import check_choices
from healsplit_flwr.launch.display import console, percent
from healsplit_flwr.reporting.folder import RunFolder, fresh_path
from healsplit_flwr.reporting.sweep import Cell, SweepFolder
from healsplit_flwr.simulation.workspace import TUNING

_PLAIN_SECONDS = 10


class Measure(StrEnum):
    SPEED = "speed"
    MEMORY = "memory"
    DETECTION = "detection"


@with_settings
def bench(
    layers: Layers,
    measure: Annotated[Measure, typer.Option(help="What to measure.")] = Measure.SPEED,
    repeats: Annotated[int, typer.Option(min=1, help="How often, each time with the next seed.")] = 3,
) -> None:
    """Time FedAvg and HealSplit beside plain PyTorch, or measure a run's memory, or detection alone."""
    # Five rounds hold one training of the defense's networks, as every five rounds of a long run do.
    settings = load_settings({"rounds": 5, "evaluation-interval": 10**6}, *layers)
    check_choices(settings)
    path = fresh_path(settings.out)
    from healsplit_flwr.coordinator.plan import plan_simulation

    plan_simulation(settings, progress=True)
    measurers = {Measure.SPEED: _speed, Measure.MEMORY: _memory, Measure.DETECTION: _detection}
    figures = measurers[measure](settings.only(Settings, out=""), repeats, path)
    RunFolder(path).write_json("bench.json", {"format": 1, "measure": measure, **figures})
    console().print(f"Results      {path}")


def _speed(settings: Settings, repeats: int, path: Path) -> dict[str, Any]:
    from healsplit_flwr.simulation.benchmark.rounds import PARTS, mean_round

    cases = {"fedavg": ("fedavg", "none"), "healsplit": ("healsplit", "none")}
    cases[f"healsplit, {settings.attack}"] = "healsplit", settings.attack
    cells = {
        (name, repeat): Cell(
            settings.only(Settings, strategy=strategy, attack=attack, seed=settings.seed + repeat)
        )
        for repeat in range(repeats)
        for name, (strategy, attack) in cases.items()
    }
    warm_up = Cell(settings.only(Settings, rounds=1, samples_per_round=settings.batch_size))
    plain = _plain_speeds(settings, (repeats + 1) // 2)
    started = time.time()
    sweep = _play(path, [warm_up, *cells.values()])
    start_up = (sweep.cell(warm_up.name).path / "summary.json").stat().st_mtime - started
    plain += _plain_speeds(settings, repeats // 2) if repeats > 1 else []

    rounds = {name: [mean_round(sweep.cell(cells[name, r].name)) for r in range(repeats)] for name in cases}
    table = Table("Seconds a round", *cases, box=None)
    for part in (*PARTS, "round"):
        table.add_row(part, *(_spread([one[part] for one in rounds[name]]) for name in cases))
    times = {name: [one["round"] for one in rounds[name]] for name in cases}
    ratios = {
        name: [own / usual for own, usual in zip(times[name], times["fedavg"], strict=True)] for name in cases
    }
    table.add_row("round / fedavg's", *map(_spread, ratios.values()))
    speeds = [one["samples"] / one["round"] for one in rounds["fedavg"]]
    share = statistics.mean(speeds) / statistics.mean(plain)
    console().print(table)
    say, first = console().print, rounds["fedavg"][0]
    say(
        f"Samples a second: fedavg {_spread(speeds, 0)}, plain PyTorch {_spread(plain, 0)}; ratio {share:.2f}"
    )
    say(f"A round has {first['samples']:,.0f} samples and moves {first['bytes'] / 1e6:,.1f} MB.")
    say(f"Start-up and a first small round took {start_up:.0f} s.")
    return {"rounds": rounds, "plain_samples_per_second": plain, "start_up_seconds": start_up}


def _plain_speeds(settings: Settings, repeats: int) -> list[float]:
    """Time the baseline in a new process, so that it gets the same allocator settings as Flower's."""
    from healsplit_flwr.simulation.benchmark.local import plain_speed

    os.environ.update(TUNING | os.environ)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        trial = pool.submit(plain_speed, settings, steps=10).result()
        steps = max(10, round(_PLAIN_SECONDS * trial / settings.batch_size))
        return [pool.submit(plain_speed, settings, steps=steps).result() for _ in range(repeats)]


def _memory(settings: Settings, repeats: int, path: Path) -> dict[str, Any]:
    from healsplit_flwr.simulation.benchmark.memory import MemoryWatch
    from healsplit_flwr.simulation.benchmark.rounds import mean_round

    cells = [Cell(settings.only(Settings, seed=settings.seed + repeat)) for repeat in range(repeats)]
    runs = [SweepFolder(path, []).cell(cell.name) for cell in cells]
    watch = MemoryWatch(runs)
    _play(path, cells, watch)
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


def _detection(settings: Settings, repeats: int, path: Path) -> dict[str, Any]:
    from healsplit_flwr.simulation.benchmark.local import detection_seconds

    seconds = detection_seconds(settings, [6_000, 60_000], repeats=repeats)
    for size, values in seconds.items():
        console().print(f"Detection on {size:,} samples: {_spread(values)} s")
    return {"seconds": seconds}


def _play(path: Path, cells: Sequence[Cell], watch: Callable[[], None] = lambda: None) -> SweepFolder:
    distinct = list({cell.name: cell for cell in cells}.values())
    sweep = SweepFolder.prepare(path, distinct)
    require_finished(play(sweep, distinct, watch), sweep)
    return sweep


def _spread(values: Sequence[float], digits: int = 2) -> str:
    deviation = f" ± {statistics.stdev(values):,.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):,.{digits}f}{deviation}"
