"""Commands that use a run's model. They import torch late, so that `--help` stays quick."""

import os
import unicodedata
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.reporting.folder import MODEL, best_file

if TYPE_CHECKING:
    from torch import Tensor

    from healsplit_flwr.models import Halves
    from healsplit_flwr.types import Task

_BATCH_SIZE = 32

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
    typer.echo(f"Wrote {_one_line(out)}")


def predict(
    run: Run,
    images: Annotated[
        list[Path],
        typer.Argument(help="Image files, or folders to search.", readable=False, show_default=False),
    ],
    best: Best = False,
) -> None:
    """Label images. Prints each one's path, class and confidence, separated by tabs."""
    halves, task = _load(run, best)
    problems = []

    def report(problem: str) -> None:
        problems.append(problem)
        typer.echo(_one_line(problem), err=True)

    readable = _read_all(images, task, report)
    while batch := list(islice(readable, _BATCH_SIZE)):
        rows = _probabilities(halves, task, [pixels for _, pixels in batch])
        for (path, _), row in zip(batch, rows, strict=True):
            if row.isfinite().all():
                typer.echo(f"{_one_line(path)}\t{_one_line(task.classes[row.argmax()])}\t{row.max():.4f}")
            else:
                report(
                    f"Cannot label {path}: the model's output is not finite. Its training may have diverged."
                )
    if problems:
        raise typer.Exit(1)


def _load(run: Path, best: bool) -> tuple["Halves", "Task"]:
    from healsplit_flwr.models.store import load_model

    if run.is_file():
        raise HealSplitError(f"{run} is a file. Give the run's folder, which holds {MODEL}.")
    return load_model(best_file(run) if best else run / MODEL)


def _read_all(
    given: list[Path], task: "Task", report: Callable[[str], None]
) -> Iterator[tuple[Path, "Tensor"]]:
    from healsplit_flwr.data import UnreadableImage, read_image

    for entry in given:
        for path in _image_files(entry, report):
            try:
                yield path, read_image(path, task)
            except UnreadableImage as error:
                report(str(error))


def _image_files(entry: Path, report: Callable[[str], None]) -> list[Path]:
    """A file counts whatever its name. A folder is searched just as for training."""
    from healsplit_flwr.data import IMAGE_SUFFIXES
    from healsplit_flwr.data.folder import files_below

    try:
        if not entry.is_dir():
            return [entry]
        files = [path for path in files_below(entry) if path.suffix.lower() in IMAGE_SUFFIXES]
    except OSError as error:
        report(f"Cannot search {entry}: {error.filename}: {error.strerror}.")
        return []
    if not files:
        report(f"There are no images in {entry}.")
    return files


def _probabilities(halves: "Halves", task: "Task", pixels: list["Tensor"]) -> "Tensor":
    import torch

    from healsplit_flwr.data import normalize

    with torch.no_grad():
        logits = halves.server(halves.client(normalize(torch.stack(pixels), task)))
    return logits.reshape(len(pixels), -1).softmax(1)


def _one_line(text: object) -> str:
    """Spell out what would break a row or steer the terminal, and bytes that are not text."""
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") else character
        for character in str(text)
    )
