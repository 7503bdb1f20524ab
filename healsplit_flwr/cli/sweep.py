"""`healsplit sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from healsplit_flwr.cli import display
from healsplit_flwr.cli.options import Assignments
from healsplit_flwr.config.sources import parse_assignment
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.launch.flower import flwr_run
from healsplit_flwr.reporting.sweep import SweepFolder, read_grid


def sweep(
    grid: Annotated[Path, typer.Argument(metavar="GRID.toml")],
    profile: Annotated[
        str | None, typer.Option(help="One of the grid's profiles; by default its first.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The sweep's folder; by default under runs/.")] = None,
    assignments: Assignments = None,
) -> None:
    """Run every cell of a grid in one Flower run. The same command continues a stopped sweep."""
    from healsplit_flwr.experiment.plan import check_names

    cells = read_grid(grid, profile, [parse_assignment(text) for text in assignments or ()])
    for cell in cells:
        check_names(cell.settings)
    folder = SweepFolder.prepare(out or Path("runs", "-".join(filter(None, [grid.stem, profile]))), cells)
    pending = [cell for cell in folder.cells() if cell.summary() is None]
    if pending:
        with display.progress(len(pending), "cells") as show:

            def tick() -> None:
                failed = sum(cell.error_file.exists() for cell in pending)
                finished = sum((cell.path / "summary.json").exists() for cell in pending)
                show(finished + failed, f"{failed} failed" if failed else "")

            nodes = max(cell.settings.clients for cell in cells)
            flwr_run({"sweep": str(folder.path)}, nodes, log=folder.path / "flower.log", tick=tick)
    unfinished = [cell for cell in pending if cell.summary() is None]
    display.console().print(
        f"{len(cells) - len(unfinished)} of {len(cells)} cells are finished in {folder.path}"
    )
    if unfinished:
        causes = [
            f"{cell.path.name}: {cell.error_file.read_text().strip().splitlines()[-1]}"
            for cell in unfinished
            if cell.error_file.exists() and cell.error_file.stat().st_size
        ]
        raise HealSplitError(
            "\n".join(
                [f"{len(unfinished)} cells did not finish. The same command tries them again.", *causes]
            )
        )
