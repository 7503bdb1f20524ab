"""Commands that use a run's model. They import torch late, so that `--help` stays quick."""

import os
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from healsplit_flwr.errors import HealSplitError, printable
from healsplit_flwr.report.terminal import say, warn
from healsplit_flwr.runs.folder import MODEL, RunFolder, best_file
from healsplit_flwr.support.spreadsheet import to_cell

if TYPE_CHECKING:
    from healsplit_flwr.models import Halves
    from healsplit_flwr.runs.thresholds import Threshold
    from healsplit_flwr.types import Task


Run = Annotated[Path, typer.Argument(help=f"A run's folder, which holds {MODEL}.", show_default=False)]
Best = Annotated[bool, typer.Option("--best", help="Use the round that did best on validation data.")]


class Format(StrEnum):
    pt2 = "pt2"
    onnx = "onnx"


def export(
    run: Run,
    out: Annotated[Path | None, typer.Option(help="The file to write.", show_default="RUN/model.pt2")] = None,
    best: Best = False,
    form: Annotated[
        Format | None,
        typer.Option(
            "--format",
            help="pt2 needs only torch, and onnx ONNX Runtime.",
            show_default="as --out ends, or pt2",
        ),
    ] = None,
) -> None:
    """Write the joined model, with its class names and preprocessing, as one file."""
    from healsplit_flwr.models.export import export_model
    from healsplit_flwr.models.onnx_export import export_onnx

    stored = _load(run, best)
    form = form or (Format.onnx if out and out.suffix == ".onnx" else Format.pt2)
    out = (out or run / f"{'best' if best else 'model'}.{form}").expanduser()
    if os.path.exists(out) and out.samefile(run / MODEL):  # noqa: PTH110 (Path.exists can raise)
        raise HealSplitError(f"{out} is the run's own model. Give --out another file, ending in .{form}.")
    (export_onnx if form == Format.onnx else export_model)(out, *stored)
    typer.echo(f"Wrote {printable(out)}")


def threshold(
    run: Run,
    sensitivity: Annotated[float | None, typer.Option(help="The share of positives to find.")] = None,
    precision: Annotated[
        float | None, typer.Option(help="The share of positive answers to be right.")
    ] = None,
    positive_class: Annotated[
        str | None, typer.Option(help="The class to find.", show_default="the run's")
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Answer with the likelier class again.")] = False,
) -> None:
    """Choose a threshold between two classes on validation data, for predict and export to use."""
    from healsplit_flwr.models.deciding import decide, undecide
    from healsplit_flwr.report.wording import threshold_lines
    from healsplit_flwr.report.writing import write_report

    folder = RunFolder.open(run)
    if remove:
        if (sensitivity, precision, positive_class) != (None, None, None):
            raise HealSplitError("--remove takes no other option.")
        undecide(folder)
    else:
        choice, warnings = decide(
            folder, sensitivity=sensitivity, precision=precision, positive_class=positive_class
        )
        say(threshold_lines(choice))
        warn(warnings)
    write_report(folder.path)
    typer.echo("predict follows this now. An earlier export does not: export again.")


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
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a header, and a column for each class's probability.")
    ] = False,
) -> None:
    """Label images, texts or rows. Prints each one's place, class and confidence, separated by tabs."""
    from healsplit_flwr.models.predicting import predictions, probability_columns

    halves, task, cut = _load(run, best)
    problems = []

    def report(problem: str) -> None:
        problems.append(problem)
        typer.echo(printable(problem), err=True)

    if probabilities:
        typer.echo("\t".join(["sample", "label", "confidence", *map(_cell, probability_columns(task))]))
    for name, label, confidence, each in predictions(
        run, halves, task, images, threshold=cut, report=report, warn=lambda text: warn([text])
    ):
        more = [f"{value:.9g}" for value in each if probabilities]
        typer.echo("\t".join([_cell(name), _cell(label), f"{confidence:.4f}", *more]))
    if problems:
        raise typer.Exit(1)


def _load(run: Path, best: bool) -> tuple["Halves", "Task", "Threshold | None"]:
    from healsplit_flwr.models.store import load_model, read_model

    if run.is_file():
        raise HealSplitError(f"{run} is a file. Give the run's folder, which holds {MODEL}.")
    path = best_file(run) if best else run / MODEL
    return *load_model(path), read_model(path)[0].threshold


def _cell(text: str) -> str:
    """Pasted into a spreadsheet, it starts neither a formula nor a quotation that swallows other cells."""
    cell = printable(text)
    return f"'{cell}" if cell.startswith(('"', " ")) else to_cell(cell)
