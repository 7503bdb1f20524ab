"""Simulated runs and sweeps, inside the ServerApp."""

import logging
from typing import Any

from flwr.serverapp import Grid

from healsplit_flwr.coordinator.plan import plan_simulation
from healsplit_flwr.coordinator.sums import runner_for
from healsplit_flwr.runs.folder import FolderBusy, RunFolder
from healsplit_flwr.runs.sweep import SweepFolder
from healsplit_flwr.simulation.clients import Simulation, WorkerDied
from healsplit_flwr.simulation.main_server import limits_for, main_server_for
from healsplit_flwr.simulation.relay import relayed
from healsplit_flwr.transport.control import Control

log = logging.getLogger("flwr")


def simulate(grid: Grid, folder: RunFolder, control: Control) -> dict[str, Any]:
    plan = plan_simulation(folder.settings())
    with relayed(control.endpoint.address, plan.settings.link) as address:
        return runner_for(plan.settings)(plan, folder, grid, control, Simulation(plan, address)).run()


def run_sweep(grid: Grid, sweep: SweepFolder) -> None:
    """Run each unfinished cell. Cells share a main server until one fails or needs other limits."""
    pending = [folder for folder in sweep.cells() if folder.summary() is None]
    while pending:
        settings = pending[0].settings()
        with main_server_for(settings, sweep.path) as control:
            while pending and limits_for(pending[0].settings()) == limits_for(settings):
                folder = pending.pop(0)
                try:
                    with folder.working(wait=0):
                        if folder.summary() is None:
                            simulate(grid, folder, control)
                except FolderBusy:
                    continue  # Another `healsplit sweep` has taken it.
                except WorkerDied:
                    raise
                except Exception:
                    log.exception("The cell %s failed", folder.path.name)
                    break
