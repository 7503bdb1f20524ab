"""`healsplit sweep`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from healsplit_flwr.cli.options import Assignments
from healsplit_flwr.cli.report import report
from healsplit_flwr.config import Settings
from healsplit_flwr.config.sources import parse_assignment
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.report import terminal
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.runs.sweep import Cell, SweepFolder, read_grid, select
from healsplit_flwr.runtime.flower import flwr_run
from healsplit_flwr.runtime.launch import new_settings


def sweep(
    grid: Annotated[Path, typer.Argument(metavar="GRID.toml")],
    profile: Annotated[
        str | None, typer.Option(help="One of the grid's profiles; by default its first.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The sweep's folder; by default under runs/.")] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="Run only the cells with such a setting.")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Run every cell of a grid in one Flower run. The same command continues a stopped sweep."""
    from healsplit_flwr.preflight.plans import check_cells

    path = out or Path("runs", "-".join(filter(None, [grid.stem, profile])))
    defaults = SweepFolder.open(path).defaults if (path / "sweep.json").exists() else {}
    overrides = [parse_assignment(text) for text in assignments or ()]
    cells = read_grid(grid, profile, overrides, load=new_settings, defaults=defaults)
    chosen = select(cells, only or ())
    check_cells(cell.settings for cell in chosen)
    folder = SweepFolder.prepare(path, chosen, grid=cells)
    unfinished = play(folder, chosen)
    terminal.console().print(f"{len(chosen) - len(unfinished)} of {len(chosen)} cells are finished.")
    if len(unfinished) < len(chosen):
        report(folder.path)
    require_finished(unfinished, folder)


def play(
    folder: SweepFolder, cells: Sequence[Cell], watch: Callable[[], None] = lambda: None
) -> list[RunFolder]:
    """Run those of `cells` that have not finished, and return those that still have not."""
    pending = [run for run in (folder.cell(cell.name) for cell in cells) if run.summary() is None]
    if not pending:
        return []
    with terminal.progress(len(pending), "cells") as show:

        def tick() -> None:
            failed = sum(run.error_file.exists() for run in pending)
            finished = sum((run.path / "summary.json").exists() for run in pending)
            show(finished + failed, f"{failed} failed" if failed else "")
            watch()

        largest = max((cell.settings for cell in cells), key=lambda settings: settings.clients)
        if any(cell.settings.device != "cpu" for cell in cells):
            largest = largest.only(Settings, device="auto")
        config = {"sweep": str(folder.path), "cells": " ".join(run.path.name for run in pending)}
        flwr_run(config, largest, log=folder.path / "flower.log", tick=tick)
    return [run for run in pending if run.summary() is None]


def require_finished(unfinished: Sequence[RunFolder], folder: SweepFolder) -> None:
    if unfinished:
        causes = [f"{run.path.name}: {cause}" for run in unfinished if (cause := run.failure())]
        heading = f"{len(unfinished)} cells did not finish. The same command tries them again."
        raise HealSplitError("\n".join([heading, *causes, f"The log is {folder.path / 'flower.log'}."]))
