"""A run on real sites, which are known by the keys with which their SuperNodes authenticate."""

import logging
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid

from healsplit_flwr.config import Settings
from healsplit_flwr.config.hosts import CoordinatorFile, read_secret, read_sites
from healsplit_flwr.coordinator.model import fitted_to_model
from healsplit_flwr.coordinator.plan import plan_deployment
from healsplit_flwr.coordinator.queries import ask_consent, describe_sites, require_consent, time_links
from healsplit_flwr.coordinator.runner import Runner
from healsplit_flwr.data.tasks import describe_task
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.runs.scores import Truth
from healsplit_flwr.strategy.federation import Roster
from healsplit_flwr.support.locks import holding
from healsplit_flwr.transport.channel import Endpoint, Tls
from healsplit_flwr.transport.control import Control
from healsplit_flwr.transport.polling import send_and_receive
from healsplit_flwr.types import Task, Weights

log = logging.getLogger("flwr")


def run_deployment(grid: Grid, folder: RunFolder, coordinator: CoordinatorFile) -> None:
    settings, endpoint = folder.settings(), Endpoint(coordinator.main_server, Tls.of(coordinator))
    with (
        only_run(coordinator),
        closing(Control(endpoint, read_secret(coordinator.credential_file))) as control,
    ):
        sites, fitted = Deployment(coordinator, settings, folder.id), fitted_to_model(settings)
        nodes = sites.online(grid, fewest=len(sites.names))
        require_consent(ask_consent(grid, nodes, fitted, describe_task(fitted.for_clients()), folder.id))

        def describe(fitted: Settings, task: Task) -> list[Any]:
            return describe_sites(grid, nodes, fitted, task, folder.id)

        Runner(plan_deployment(settings, sites.names, describe=describe), folder, grid, control, sites).run()


def only_run(coordinator: CoordinatorFile) -> AbstractContextManager[None]:
    """The main server holds one run's state. A second run would mix its own into the first's checkpoints."""
    refusal = HealSplitError("Another run is using this deployment. Wait for it, or stop it.")
    return holding(coordinator.sites_dir, wait=5, refusal=refusal)


class Deployment:
    truth: Truth | None = None

    def __init__(self, coordinator: CoordinatorFile, settings: Settings, run: str = "") -> None:
        self._coordinator, self._settings, self._run = coordinator, settings, run
        self._starting = True
        self.names: Sequence[str] = list(read_sites(coordinator).values())
        self.patience = coordinator.join_seconds
        self.effort: dict[str, float] = {}

    @property
    def roster(self) -> Roster:
        return self

    def online(self, grid: Grid, *, fewest: int) -> dict[str, int]:
        """The first round waits for every site, and later ones only for `fewest`."""
        wanted, self._starting = len(self.names) if self._starting else fewest, False
        # Read anew, so that a site whose key was removed or replaced gets no further token for it.
        sites = {key: name for key, name in read_sites(self._coordinator).items() if name in self.names}
        deadline = time.monotonic() + self.patience
        while True:
            nodes = {sites[n.public_key]: n.node_id for n in grid.get_nodes() if n.public_key in sites}
            if len(nodes) >= wanted or time.monotonic() > deadline:
                break
            time.sleep(1)
        if absent := sorted(set(self.names) - nodes.keys()):
            log.warning("Offline: %s", ", ".join(absent))
        return nodes

    def round_trips(self, grid: Grid, task: Task) -> dict[str, float]:
        return time_links(grid, self.online(grid, fewest=1), self._settings, task, self._run)

    def deliver(self, grid: Grid, orders: list[Message], weights: Weights) -> list[Message]:
        return send_and_receive(grid, orders, timeout=self._settings.round_timeout)
