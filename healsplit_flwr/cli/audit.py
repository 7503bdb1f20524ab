"""`healsplit audit`."""

from pathlib import Path
from typing import Annotated

import typer

from healsplit_flwr.cli.options import Assignments
from healsplit_flwr.config.sources import parse_assignment
from healsplit_flwr.report.terminal import show_findings
from healsplit_flwr.runtime.audit import ENCODER, IMAGE_SIZE, audit_data


def audit(
    data: Annotated[
        Path, typer.Argument(help="A folder of class folders or of sites, a manifest, or texts or rows.")
    ],
    out: Annotated[
        Path | None, typer.Option(help="The folder to write.", show_default="a new one under runs/")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A Hugging Face id or a folder.", show_default=ENCODER)
    ] = None,
    image_size: Annotated[
        int | None, typer.Option(help="In pixels.", show_default=f"{IMAGE_SIZE}, or --model's own")
    ] = None,
    sites: Annotated[bool, typer.Option(help="Read a tree that looks like site/class/ as sites.")] = True,
    assignments: Assignments = None,
) -> None:
    """Find the wrong labels, corrupt files, outliers and duplicates in your data. Trains nothing."""
    layers = [parse_assignment(text) for text in assignments or ()]
    folder, findings = audit_data(
        data, layers, out=out, model=model, image_size=image_size, sites=sites, progress=True
    )
    show_findings(folder, findings)
