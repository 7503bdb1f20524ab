"""The ServerApp: from Flower's run config to a finished run or sweep.

Its imports are late, so that Ray and the main server start meanwhile.
"""

import logging
import os
from pathlib import Path
from typing import Any

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from healsplit_flwr.config import Settings, load_settings
from healsplit_flwr.config.hosts import COORDINATOR_VARIABLE, CoordinatorFile, read_sites
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.runs.sweep import SweepFolder
from healsplit_flwr.simulation.main_server import main_server_for
from healsplit_flwr.support.imports import importing

log = logging.getLogger("flwr")
app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    play(grid, dict(context.run_config))


def play(grid: Grid, config: dict[str, Any]) -> None:
    resume, sweep = config.pop("resume", ""), config.pop("sweep", "")
    coordinator = CoordinatorFile.read(Path(path)) if (path := os.environ.get(COORDINATOR_VARIABLE)) else None
    if sweep:
        _prepare_torch()
        from healsplit_flwr.simulation.runs import run_sweep

        run_sweep(grid, SweepFolder(Path(sweep), config["cells"].split()))
        return
    folder = RunFolder.open(Path(resume)) if resume else _new_folder(config, coordinator)
    log.info("The run folder is %s", folder.path)
    with folder.working():
        if folder.deployed != bool(coordinator):
            raise HealSplitError(
                f"A deployed run needs a SuperLink with {COORDINATOR_VARIABLE}, and a simulation one without."
            )
        # `flwr run` passes every key, so the default cannot be told from a wish.
        asked = resume and config.get("rounds", Settings().rounds) != Settings().rounds
        folder.extend(load_settings({"rounds": config["rounds"]}).rounds if asked else None)
        _play(grid, folder, coordinator)
        from healsplit_flwr.report.writing import write_report

        write_report(folder.path)


def _play(grid: Grid, folder: RunFolder, coordinator: CoordinatorFile | None) -> None:
    if coordinator:
        _prepare_torch()
        from healsplit_flwr.coordinator.deployment import run_deployment

        run_deployment(grid, folder, coordinator)
        return
    with main_server_for(folder.settings(), folder.path) as control:
        _prepare_torch()
        from healsplit_flwr.simulation.runs import simulate

        simulate(grid, folder, control)


def _prepare_torch() -> None:
    with importing():
        import torch
    torch.set_num_threads(1)  # Results would otherwise depend on the number of cores.


def _new_folder(config: dict[str, Any], coordinator: CoordinatorFile | None) -> RunFolder:
    _prepare_torch()
    from healsplit_flwr.coordinator.plan import plan_simulation
    from healsplit_flwr.preflight.dry_run import dry_run_if_needed
    from healsplit_flwr.preflight.plans import check_deployment

    if not coordinator:
        dry_run_if_needed(plan := plan_simulation(load_settings(config)))
        return RunFolder.create(plan.settings)
    settings = load_settings(config, {"attack": "none"})
    check_deployment(settings, list(read_sites(coordinator).values()))
    return RunFolder.create(settings, deployed=True)
