"""`python -m results`: measure, and write the pages."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from healsplit_flwr.errors import HealSplitError, unknown_name
from healsplit_flwr.support.environment import QUIET_FLOWER, loopback_unproxied
from results import measured
from results.pages import write_pages
from results.sweep import measure
from results.tables import NAMES, trials_of


def main(
    data: Annotated[
        Path | None, typer.Option(help="The folder of data sets. Without it, only the pages are written.")
    ] = None,
    only: Annotated[str, typer.Option(metavar="A,B", help=f"Of the tables {', '.join(NAMES)}.")] = "",
    missing: Annotated[bool, typer.Option("--missing", help="Only what measured.csv lacks.")] = False,
    out: Annotated[Path, typer.Option(help="The sweep's folder.")] = Path("runs/results"),
    cuda: Annotated[bool, typer.Option("--cuda", help="Train on the GPU.")] = False,
) -> None:
    """Measure the published results again. The same command continues a stopped sweep."""
    names = only.split(",") if only else NAMES
    for name in set(names) - set(NAMES):
        raise unknown_name("table", name, NAMES)
    done = measured.read() if missing else {}
    if data and (trials := [trial for trial in trials_of(names) if trial not in done]):
        measure(trials, data.expanduser(), out, "cuda" if cuda else "cpu", _keep)
    write_pages(measured.read())


def _keep(new: measured.Measured) -> None:
    rows = measured.read() | new
    measured.write({trial: rows[trial] for trial in trials_of(NAMES) if trial in rows})


if __name__ == "__main__":
    os.environ |= QUIET_FLOWER | loopback_unproxied(os.environ)
    try:
        typer.run(main)
    except HealSplitError as error:
        sys.exit(f"Error: {error}")
