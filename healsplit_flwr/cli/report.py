"""`healsplit report`."""

from pathlib import Path
from typing import Annotated

import typer

from healsplit_flwr.report.terminal import console


def report(
    folder: Annotated[Path, typer.Argument(metavar="RUN_OR_SWEEP")],
    out: Annotated[Path | None, typer.Option(help="Where to write; by default report/ inside it.")] = None,
) -> None:
    """Write one HTML page on a run or a sweep, with its tables and figures as files."""
    from healsplit_flwr.report.writing import write_report

    console().print(f"Report       {write_report(folder.expanduser().resolve(), out)}")
