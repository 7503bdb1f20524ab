"""One run, from its settings to a finished folder."""

import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from healsplit_flwr.config import Settings, load_settings
from healsplit_flwr.config.choices import check_choices
from healsplit_flwr.config.hosts import CoordinatorFile, read_sites
from healsplit_flwr.config.sources import read_toml
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.report import terminal
from healsplit_flwr.report.cautions import is_overrun
from healsplit_flwr.report.wording import headline
from healsplit_flwr.runs.folder import METRICS, MODEL, RunFolder, fresh_path, resume_command
from healsplit_flwr.runtime.flower import flwr_run
from healsplit_flwr.runtime.warm import FORKS, reserved

if TYPE_CHECKING:
    from healsplit_flwr.coordinator.plan import Plan

_LOG_LINES = 8
_LINGERING = 45
"""Seconds for a deployment's last ServerApp to end. Without its SuperLink, Flower takes up to 30."""


def launch(
    layers: Sequence[Mapping[str, Any]],
    *,
    resume: Path | None,
    deployment: Path | None,
    progress: bool = True,
    files: Mapping[str, Any] | None = None,
) -> RunFolder:
    """Check, start and await a run. A later layer overrides an earlier one. A new folder gets the `files`."""
    coordinator = CoordinatorFile.read(deployment) if deployment else None
    with ExitStack() as stack:
        if resume:
            if any(layer.keys() - {"rounds"} for layer in layers):
                raise HealSplitError(
                    "--resume continues with the stored settings, so it takes no others but rounds."
                )
            folder, plan = _reopen(
                resume, load_settings(*layers).rounds if any(layers) else None, coordinator, progress
            )
        else:
            settings = new_settings({"attack": "none"} if coordinator else {}, *layers)
            fresh_path(settings.out)
            if FORKS and not coordinator:
                runtime = stack.enter_context(reserved(settings))
                if "torch" not in sys.modules:  # The plan then takes seconds, in which Flower can start.
                    runtime.start()
            plan = _check_plan(settings, coordinator, progress)
            if plan:
                from healsplit_flwr.preflight.dry_run import dry_run_if_needed

                dry_run_if_needed(plan)
            folder = RunFolder.create(settings, deployed=bool(coordinator))
            for name, content in (files or {}).items():
                folder.write_json(name, content)
        if folder.summary() is None:
            _play(folder, plan, deployment, progress)
    return folder


def require_sound(folder: RunFolder) -> None:
    if is_overrun(folder.summary() or {}):
        raise HealSplitError(
            "The model is no better than chance, and the sites split into camps: most may be hostile. "
            f"Label findings were withheld. Set defense.trust to root. The run is in {folder.path}."
        )


def new_settings(*layers: Mapping[str, Any]) -> Settings:
    """A run that starts from another has that one's model and splits, unless it names its own."""
    check_choices(settings := load_settings(*layers))
    if not settings.start_from:
        return settings
    from healsplit_flwr.models.warm_start import inherited_settings, model_file

    inherited, earlier = inherited_settings(settings.start_from), model_file(settings.start_from).parent
    if (earlier / "run.json").exists():  # Under other splits, its training samples would be tested on.
        stored, decisive = RunFolder.open(earlier).settings(), {"split_by", "test_ratio"}
        if (stored.dataset, stored.data_dir) == (settings.dataset, settings.data_dir):
            decisive |= {"columns", "reading"}
        inherited |= stored.model_dump(include=decisive)
    return load_settings(inherited, *layers)


def _reopen(
    path: Path, rounds: int | None, coordinator: CoordinatorFile | None, progress: bool
) -> "tuple[RunFolder, Plan | None]":
    from healsplit_flwr.runs.checkpoints import Checkpoints

    folder = RunFolder.open(path)
    if folder.deployed != bool(coordinator):
        raise HealSplitError(
            f"Resume {path} {'with' if folder.deployed else 'without'} --deployment, as it was started."
        )
    wait = _LINGERING if coordinator else 5
    plan, state = None, None
    if not folder.is_finished(rounds):
        with folder.locked(wait):
            state, warnings = Checkpoints(folder.path).latest()
        terminal.warn(warnings)
        # Before the folder is touched, so that a run whose data is refused keeps its summary.
        if plan := _check_plan(folder.settings(), coordinator, progress):
            from healsplit_flwr.coordinator.resuming import check_data

            terminal.warn(check_data(plan, folder, state)[1])
    with folder.locked(wait):
        folder.extend(rounds)
        if folder.summary() is None:
            folder.error_file.unlink(missing_ok=True)
            if progress:
                terminal.console().print(f"Resuming after round {state['round'] if state else 0}.")
    return folder, plan


def _check_plan(settings: Settings, coordinator: CoordinatorFile | None, progress: bool) -> "Plan | None":
    from healsplit_flwr.coordinator.plan import plan_simulation
    from healsplit_flwr.data.loading import forget_datasets
    from healsplit_flwr.preflight.plans import check_deployment

    forget_datasets()
    if coordinator:
        plan = check_deployment(settings, list(read_sites(coordinator).values()), progress=progress)
    else:
        plan = plan_simulation(settings, progress=progress)
    if progress:
        terminal.console().print(plan.headline if plan else f"{settings.strategy} on real sites: no attack.")
        terminal.say(plan.listing if plan else ())
    if plan:
        terminal.warn(plan.warnings)
    return plan


def _play(folder: RunFolder, plan: "Plan | None", deployment: Path | None, progress: bool) -> None:
    coordinator = CoordinatorFile.read(deployment) if deployment else None
    settings, log = folder.settings(), folder.path / "flower.log"
    again = f"Continue it with: {resume_command(folder.path, deployment)}"
    with ExitStack() as stack:

        @cache
        def begin() -> Callable[..., None]:
            if plan:
                plan.encode(progress=progress)  # While Flower starts.
            return stack.enter_context(terminal.progress(settings.rounds, "rounds", shown=progress))

        def tick() -> None:
            show = begin()
            lines = folder.lines(METRICS)
            scored = [line for line in lines if line.get("accuracy") is not None]
            total = read_toml(folder.path / "settings.toml").get(
                "rounds", settings.rounds
            )  # Sums set their own.
            show(len(lines), headline(scored[-1]) if scored else "", total)

        try:
            flwr_run({"resume": str(folder.path)}, coordinator or settings, log=log, tick=tick)
        except KeyboardInterrupt:
            usable = " export and predict use its last whole round." if (folder.path / MODEL).exists() else ""
            terminal.warn([f"The run was stopped.{usable} {again}"])
            raise
    if folder.summary() is None:
        cause = folder.error_file.read_text() if folder.error_file.exists() else ""
        if not cause and not shutil.disk_usage(folder.path).free:  # The cause could not be written either.
            cause = f"Cannot write {folder.path}: No space left on device."
        cause = cause or "".join(log.read_text(errors="replace").splitlines(keepends=True)[-_LOG_LINES:])
        raise HealSplitError(f"The run did not finish.\n{cause.strip()}\nIts log is {log}. {again}")
