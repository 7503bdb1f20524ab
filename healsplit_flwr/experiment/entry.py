"""From Flower's run config to a finished run or sweep."""

import logging
import os
import traceback
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from flwr.serverapp import Grid

from healsplit_flwr.config import Limits, Settings, load_settings
from healsplit_flwr.config.hosts import COORDINATOR_VARIABLE, CoordinatorFile, read_secret
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.experiment.child import local_main_server
from healsplit_flwr.experiment.deployment import Deployment, only_run, read_sites
from healsplit_flwr.experiment.plan import plan_deployment, plan_simulation
from healsplit_flwr.experiment.runner import Runner
from healsplit_flwr.experiment.simulation import Simulation, WorkerDied
from healsplit_flwr.reporting.folder import FolderBusy, RunFolder
from healsplit_flwr.reporting.report import write_report
from healsplit_flwr.reporting.sweep import SweepFolder
from healsplit_flwr.transport.channel import Endpoint, Tls
from healsplit_flwr.transport.control import Control

MAIN_SERVER_LOG = "main-server.log"
log = logging.getLogger("flwr")


def serve_app(grid: Grid, run_config: Mapping[str, Any]) -> None:
    torch.set_num_threads(1)  # Results would otherwise depend on the number of cores.
    config = dict(run_config)
    resume, sweep = config.pop("resume", ""), config.pop("sweep", "")
    coordinator = CoordinatorFile.read(Path(path)) if (path := os.environ.get(COORDINATOR_VARIABLE)) else None
    if sweep:
        run_sweep(grid, SweepFolder(Path(sweep), config["cells"].split()))
        return
    if resume:
        folder = RunFolder.open(Path(resume))
    elif coordinator:
        settings = load_settings(config, {"attack": "none"})
        plan_deployment(settings, list(read_sites(coordinator).values()))
        folder = RunFolder.create(settings, deployed=True)
    else:
        folder = RunFolder.create(plan_simulation(load_settings(config)).settings)
    log.info("The run folder is %s", folder.path)
    with _working_in(folder):
        if folder.deployed != bool(coordinator):
            raise HealSplitError(
                f"A deployed run needs a SuperLink with {COORDINATOR_VARIABLE}, and a simulation one without."
            )
        if coordinator:
            with only_run(coordinator):
                _deploy(grid, folder, coordinator)
        else:
            with _main_server(folder.settings(), folder.path) as control:
                simulate(grid, folder, control)
        write_report(folder.path)


def simulate(grid: Grid, folder: RunFolder, control: Control) -> dict[str, Any]:
    plan = plan_simulation(folder.settings())
    return Runner(plan, folder, grid, control, Simulation(plan, control.endpoint.address)).run()


def run_sweep(grid: Grid, sweep: SweepFolder) -> None:
    """Run each unfinished cell. Cells share a main server until one fails or needs other limits."""
    pending = [folder for folder in sweep.cells() if folder.summary() is None]
    while pending:
        settings = pending[0].settings()
        with _main_server(settings, sweep.path) as control:
            while pending and _limits(pending[0].settings()) == _limits(settings):
                folder = pending.pop(0)
                try:
                    with _working_in(folder, wait=0):
                        if folder.summary() is None:
                            simulate(grid, folder, control)
                except FolderBusy:
                    continue  # Another `healsplit sweep` has taken it.
                except WorkerDied:
                    raise
                except Exception:
                    log.exception("The cell %s failed", folder.path.name)
                    break


def _main_server(settings: Settings, folder: Path) -> AbstractContextManager[Control]:
    return local_main_server(_limits(settings), folder / MAIN_SERVER_LOG, settings.ray.main_server_host)


def _limits(settings: Settings) -> Limits:
    """A large Ray cluster may run all clients at once."""
    return settings.limits.only(Limits, streams=max(settings.limits.streams, settings.clients))


def _deploy(grid: Grid, folder: RunFolder, coordinator: CoordinatorFile) -> None:
    settings = folder.settings()
    sites, endpoint = (
        Deployment(coordinator, settings),
        Endpoint(coordinator.main_server, Tls.of(coordinator)),
    )
    with closing(Control(endpoint, read_secret(coordinator.credential_file))) as control:
        Runner(plan_deployment(settings, sites.names), folder, grid, control, sites).run()


@contextmanager
def _working_in(folder: RunFolder, *, wait: float = 5) -> Iterator[None]:
    """Hold the folder, and leave the cause of a failure in it: Flower reports none to its caller."""
    with folder.locked(wait):
        folder.error_file.unlink(missing_ok=True)
        try:
            yield
        except Exception as error:
            with suppress(OSError):  # The cause may be a full disk.
                folder.error_file.write_text(
                    f"{error}\n" if isinstance(error, HealSplitError) else traceback.format_exc()
                )
            raise
