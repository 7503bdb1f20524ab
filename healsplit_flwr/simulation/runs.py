"""Simulated runs and sweeps, inside the ServerApp."""

import logging
from contextlib import ExitStack
from functools import cache
from typing import Any

from flwr.serverapp import Grid

from healsplit_flwr.coordinator.plan import plan_simulation
from healsplit_flwr.coordinator.sums import runner_for
from healsplit_flwr.runs.folder import FolderBusy, RunFolder
from healsplit_flwr.runs.sweep import SweepFolder
from healsplit_flwr.simulation.clients import Simulation, WorkerDied
from healsplit_flwr.simulation.main_server import main_server_for, same_main_server
from healsplit_flwr.simulation.relay import relayed
from healsplit_flwr.transport.control import Control

log = logging.getLogger("flwr")


def simulate(grid: Grid, folder: RunFolder, control: Control) -> dict[str, Any]:
    plan = plan_simulation(folder.settings())
    with ExitStack() as relays:
        host = control.endpoint.address.rpartition(":")[0]
        relay = cache(lambda address: relays.enter_context(relayed(address, plan.settings.link, host)))
        return runner_for(plan.settings)(plan, folder, grid, control, Simulation(plan, control, relay)).run()


def run_sweep(grid: Grid, sweep: SweepFolder) -> None:
    """Run each unfinished cell. Cells share a main server until one fails or needs another kind."""
    pending = [folder for folder in sweep.cells() if folder.summary() is None]
    while pending:
        settings = pending[0].settings()
        with main_server_for(settings, sweep.path) as control:
            while pending and same_main_server(pending[0].settings(), settings):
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
