"""The speed of a round under each strategy and over each link, and of a run on noised sums."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

from rich.table import Table

from healsplit_flwr.cli.bench.playing import play_cells, ratios, repeated, spread, warmed
from healsplit_flwr.config import Settings
from healsplit_flwr.config.settings import Link
from healsplit_flwr.report.terminal import console
from healsplit_flwr.runtime.workspace import TUNING
from healsplit_flwr.simulation.benchmark.local import plain_speed
from healsplit_flwr.simulation.benchmark.rounds import PARTS, mean_round

_PLAIN_SECONDS = 10
_LINKS = Link(), Link(round_trip_ms=50), Link(round_trip_ms=150, mbit_per_second=100)


def of_strategies(settings: Settings, repeats: int, path: Path) -> dict[str, Any]:
    cases = {
        name: settings.only(Settings, strategy=name, attack="none")
        for name in ("fedavg", "fedavg-refit", "healsplit")
    }
    cases[f"healsplit, {settings.attack}"] = settings.only(Settings, strategy="healsplit")
    cells = repeated(cases, repeats)
    plain = _plain_speeds(settings, (repeats + 1) // 2)
    started = time.time()
    sweep = play_cells(path, played := warmed(cells.values()))
    start_up = (sweep.cell(played[0].name).path / "summary.json").stat().st_mtime - started
    plain += _plain_speeds(settings, repeats // 2) if repeats > 1 else []

    rounds = {name: [mean_round(sweep.cell(cells[name, r].name)) for r in range(repeats)] for name in cases}
    table = Table("Seconds a round", *cases, box=None)
    for part in (*PARTS, "round"):
        table.add_row(part, *(spread([one[part] for one in rounds[name]]) for name in cases))
    times = {name: [one["round"] for one in rounds[name]] for name in cases}
    for base in ("fedavg", "fedavg-refit"):
        table.add_row(f"round / {base}'s", *(spread(ratios(own, times[base])) for own in times.values()))
    speeds = [one["samples"] / one["round"] for one in rounds["fedavg"]]
    say, first = console().print, rounds["fedavg"][0]
    say(table)
    say(
        f"Samples a second: fedavg {spread(speeds, 0)}, plain PyTorch {spread(plain, 0)}; "
        f"ratio {spread(ratios(speeds, plain))}"
    )
    say(f"A round has {first['samples']:,.0f} samples and moves {first['bytes'] / 1e6:,.1f} MB.")
    return {"rounds": rounds, "plain_samples_per_second": plain, "start_up_seconds": start_up}


def over_links(settings: Settings, repeats: int, path: Path) -> dict[str, Any]:
    cases = {link.description: settings.only(Settings, link=link) for link in (*_LINKS, settings.link)}
    cells = repeated(cases, repeats)
    sweep = play_cells(path, warmed(cells.values()))
    table, links = Table("Link", "Window", "Samples a second", "Of loopback's", box=None), {}
    for name in cases:
        runs = [sweep.cell(cells[name, repeat].name) for repeat in range(repeats)]
        speeds = links[name] = [one["samples"] / one["round"] for one in map(mean_round, runs)]
        window = max((runs[0].summary() or {}).get("windows", {}).values(), default=1)
        table.add_row(name, str(window), spread(speeds, 0), spread(ratios(speeds, links[Link().description])))
    console().print(table)
    return {"samples_per_second_by_link": links}


def of_releases(settings: Settings, repeats: int, path: Path) -> dict[str, Any]:
    """Whole runs with their findings, once the samples are encoded and Flower has started."""
    model = "linear" if settings.dataset == "table" else settings.model
    cases = {
        "smashed-data": settings.only(Settings, release="smashed-data"),
        "sums": settings.only(Settings, release="sums", model=model),
    }
    cells = repeated(cases, repeats)
    sweep = play_cells(path, played := warmed(cells.values()))
    ends = {cell.name: (sweep.cell(cell.name).path / "summary.json").stat().st_mtime for cell in played}
    took = {name: ends[name] - ends[before] for before, name in pairwise(ends)}
    smashed, sums = ([took[cells[name, repeat].name] for repeat in range(repeats)] for name in cases)
    seconds = f"{spread(sums, 1)} s; with smashed data: {spread(smashed, 1)} s"
    console().print(f"A run on sums: {seconds}; ratio {spread(ratios(sums, smashed))}")
    return {"seconds_by_release": {"sums": sums, "smashed-data": smashed}}


def _plain_speeds(settings: Settings, repeats: int) -> list[float]:
    """Time the baseline in a new process, so that it gets the same allocator settings as Flower's."""
    os.environ.update(TUNING | os.environ)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        trial = pool.submit(plain_speed, settings, steps=10).result()
        steps = max(10, round(_PLAIN_SECONDS * trial / settings.batch_size))
        return [pool.submit(plain_speed, settings, steps=steps).result() for _ in range(repeats)]
