"""`healsplit run` and `healsplit check`."""

from pathlib import Path
from typing import Annotated

import typer

from healsplit_flwr.cli.options import Layers, with_settings
from healsplit_flwr.report import terminal
from healsplit_flwr.runtime.launch import launch, new_settings, require_sound


@with_settings
def run(
    layers: Layers,
    resume: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Continue this run, or with --rounds extend it.")
    ] = None,
    deployment: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Train on the sites of this coordinator.toml.")
    ] = None,
) -> None:
    """Train a split model, in a simulation or on a deployment."""
    try:
        folder = launch(layers, resume=resume, deployment=deployment)
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
    terminal.show_summary(folder)
    require_sound(folder)


@with_settings
def check(layers: Layers) -> None:
    """Show the data, its partition and the model for a run's settings, and try a step."""
    settings = new_settings(*layers)
    from healsplit_flwr.preflight.check import show_check

    if not show_check(settings, terminal.console()):
        raise typer.Exit(1)
