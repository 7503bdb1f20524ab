"""Commands that use a run's model. They import torch late, so that `--help` stays quick."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from healsplit_flwr.errors import HealSplitError, printable
from healsplit_flwr.report.terminal import warn
from healsplit_flwr.runs.folder import MODEL, best_file
from healsplit_flwr.support.spreadsheet import to_cell

if TYPE_CHECKING:
    from healsplit_flwr.models import Halves
    from healsplit_flwr.types import Task


Run = Annotated[Path, typer.Argument(help=f"A run's folder, which holds {MODEL}.", show_default=False)]
Best = Annotated[bool, typer.Option("--best", help="Use the round that did best on validation data.")]


def export(
    run: Run,
    out: Annotated[Path | None, typer.Option(help="The file to write.", show_default="RUN/model.pt2")] = None,
    best: Best = False,
) -> None:
    """Write the joined model, with its class names and preprocessing, as a file that needs only torch."""
    from healsplit_flwr.models.export import export_model

    halves, task = _load(run, best)
    out = (out or run / ("best.pt2" if best else "model.pt2")).expanduser()
    if os.path.exists(out) and out.samefile(run / MODEL):  # noqa: PTH110 (Path.exists can raise)
        raise HealSplitError(f"{out} is the run's own model. Give --out another file, ending in .pt2.")
    export_model(out, halves, task)
    typer.echo(f"Wrote {printable(out)}")


def predict(
    run: Run,
    images: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUTS...",
            help="Images or their folders, files of texts or rows, or .npy files.",
            readable=False,
            show_default=False,
        ),
    ],
    best: Best = False,
) -> None:
    """Label images, texts or rows. Prints each one's place, class and confidence, separated by tabs."""
    from healsplit_flwr.models.predicting import predictions

    halves, task = _load(run, best)
    problems = []

    def report(problem: str) -> None:
        problems.append(problem)
        typer.echo(printable(problem), err=True)

    for name, label, confidence in predictions(
        run, halves, task, images, report=report, warn=lambda text: warn([text])
    ):
        typer.echo(f"{_cell(name)}\t{_cell(label)}\t{confidence:.4f}")
    if problems:
        raise typer.Exit(1)


def _load(run: Path, best: bool) -> tuple["Halves", "Task"]:
    from healsplit_flwr.models.store import load_model

    if run.is_file():
        raise HealSplitError(f"{run} is a file. Give the run's folder, which holds {MODEL}.")
    return load_model(best_file(run) if best else run / MODEL)


def _cell(text: str) -> str:
    """Pasted into a spreadsheet, it starts neither a formula nor a quotation that swallows other cells."""
    cell = printable(text)
    return f"'{cell}" if cell.startswith(('"', " ")) else to_cell(cell)
