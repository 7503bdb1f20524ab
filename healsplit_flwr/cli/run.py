"""`healsplit run` and `healsplit check`."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from healsplit_flwr.cli import display
from healsplit_flwr.cli.options import Layers, with_settings
from healsplit_flwr.config import Settings, load_settings
from healsplit_flwr.config.hosts import CoordinatorFile, read_sites
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.reporting.folder import METRICS, RunFolder, fresh_path
from healsplit_flwr.simulation.flower import flwr_run

_LOG_LINES = 8


@with_settings
def run(
    layers: Layers,
    resume: Annotated[Path | None, typer.Option(metavar="DIR", help="Continue this run.")] = None,
    deployment: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Train on the sites of this coordinator.toml.")
    ] = None,
) -> None:
    """Train a split model, in a simulation or on a deployment."""
    coordinator = CoordinatorFile.read(deployment) if deployment else None
    if resume:
        if layers:
            raise HealSplitError("--resume continues with the stored settings, so it takes no others.")
        folder = _reopen(resume, coordinator)
    else:
        settings = load_settings({"attack": "none"} if coordinator else {}, *layers)
        fresh_path(settings.out)
        _check_plan(settings, coordinator)
        folder = RunFolder.create(settings, deployed=bool(coordinator))
    if folder.summary() is None:
        _launch(folder, coordinator)
    display.show_summary(folder)


@with_settings
def check(layers: Layers) -> None:
    """Show the data, its partition and the model for a run's settings. Trains nothing."""
    from healsplit_flwr.cli.check import show_check
    from healsplit_flwr.coordinator.plan import plan_simulation

    settings = load_settings(*layers)
    if not show_check(settings, display.console()):
        raise typer.Exit(1)
    plan_simulation(settings)


def _reopen(path: Path, coordinator: CoordinatorFile | None) -> RunFolder:
    from healsplit_flwr.reporting.checkpoints import Checkpoints

    folder = RunFolder.open(path)
    if folder.deployed != bool(coordinator):
        raise HealSplitError(
            f"Resume {path} {'with' if folder.deployed else 'without'} --deployment, as it was started."
        )
    if folder.summary() is None:
        with folder.locked(wait=5):
            state, warnings = Checkpoints(folder.path).latest()
            folder.error_file.unlink(missing_ok=True)
        display.warn(warnings)
        display.console().print(f"Resuming after round {state['round'] if state else 0}.")
        _check_plan(folder.settings(), coordinator)
    return folder


def _check_plan(settings: Settings, coordinator: CoordinatorFile | None) -> None:
    from healsplit_flwr.coordinator.plan import plan_deployment, plan_simulation

    if coordinator:
        plan = plan_deployment(settings, list(read_sites(coordinator).values()), progress=True)
    else:
        plan = plan_simulation(settings, progress=True)
    display.warn(plan.warnings)


def _launch(folder: RunFolder, coordinator: CoordinatorFile | None) -> None:
    settings, log = folder.settings(), folder.path / "flower.log"
    again = f"Continue it with: healsplit run --resume {folder.path}" + (
        " --deployment ..." if coordinator else ""
    )
    with display.progress(settings.rounds, "rounds") as show:

        def tick() -> None:
            lines = folder.lines(METRICS)
            scored = [line["accuracy"] for line in lines if line.get("accuracy") is not None]
            show(len(lines), f"accuracy {scored[-1]:.1%}" if scored else "")

        try:
            flwr_run({"resume": str(folder.path)}, coordinator or settings, log=log, tick=tick)
        except KeyboardInterrupt:
            display.warn([f"The run was stopped. {again}"])
            raise typer.Exit(130) from None
    if folder.summary() is None:
        cause = folder.error_file.read_text() if folder.error_file.exists() else ""
        if not cause and not shutil.disk_usage(folder.path).free:  # The cause could not be written either.
            cause = f"Cannot write {folder.path}: No space left on device."
        cause = cause or "".join(log.read_text(errors="replace").splitlines(keepends=True)[-_LOG_LINES:])
        raise HealSplitError(f"The run did not finish.\n{cause.strip()}\nIts log is {log}. {again}")
