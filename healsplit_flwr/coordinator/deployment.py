"""A run on real sites, which are known by the keys with which their SuperNodes authenticate."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid

from healsplit_flwr.config import Settings
from healsplit_flwr.config.hosts import CoordinatorFile, read_secret, read_sites
from healsplit_flwr.coordinator import noised_queries
from healsplit_flwr.coordinator.model import fitted_to_model
from healsplit_flwr.coordinator.plan import plan_deployment
from healsplit_flwr.coordinator.queries import (
    ask_consent,
    delivering,
    describe_sites,
    require_consent,
    time_links,
)
from healsplit_flwr.coordinator.runner import Clients
from healsplit_flwr.coordinator.sums import revise_settings, runner_for
from healsplit_flwr.data.tasks import describe_task
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.runs.folder import Line, RunFolder
from healsplit_flwr.runs.scores import Truth
from healsplit_flwr.strategy.federation import Roster
from healsplit_flwr.strategy.replies import EXPIRED
from healsplit_flwr.strategy.sums import obstacle
from healsplit_flwr.support.locks import holding
from healsplit_flwr.transport.channel import Endpoint, Tls
from healsplit_flwr.transport.control import Control
from healsplit_flwr.transport.messages import AUDIT, Consent
from healsplit_flwr.transport.polling import send_and_receive
from healsplit_flwr.transport.sums import OPINION
from healsplit_flwr.types import Task, Weights

log = logging.getLogger("flwr")


def run_deployment(grid: Grid, folder: RunFolder, coordinator: CoordinatorFile) -> None:
    settings, endpoint = folder.settings(), Endpoint(coordinator.main_server, Tls.of(coordinator))
    with (
        only_run(coordinator),
        closing(Control(endpoint, read_secret(coordinator.credential_file))) as control,
    ):
        deploy(grid, folder, control, Deployment(coordinator, settings, folder.id))


def deploy(grid: Grid, folder: RunFolder, control: Control, sites: Clients) -> Line:
    names = sites.roster.names
    nodes = sites.roster.online(grid, fewest=len(names))
    settings = _agree(grid, nodes, folder)

    def describe(fitted: Settings, task: Task) -> list[Any]:
        if fitted.sends_sums:
            return noised_queries.describe_sites(delivering(grid, fitted, folder.id), nodes, fitted, task)
        return describe_sites(grid, nodes, fitted, task, folder.id)

    plan = plan_deployment(settings, names, describe=describe)
    return runner_for(settings)(plan, folder, grid, control, sites).run()


def _agree(grid: Grid, nodes: Mapping[str, int], folder: RunFolder) -> Settings:
    """Settle what the sites send, for good, or end the run if one refuses."""

    def ask(settings: Settings) -> dict[str, Consent]:
        fitted = fitted_to_model(settings)
        return ask_consent(grid, nodes, fitted, describe_task(fitted.for_clients()), folder.id)

    settings, hint = folder.settings(), ""
    answers, release = ask(settings), settings.release
    if release == "auto":
        release = "smashed-data"
        if any(answer.release == "sums" for answer in answers.values()):
            if reason := obstacle(settings.only(Settings, release="sums")):
                hint = f" They would send noised sums, but for that {reason}."
            else:
                release = "sums"
            answers = ask(settings.only(Settings, release=release))
    require_consent(answers, hint)
    if release != settings.release:
        revise_settings(folder, {"release": release})
    return folder.settings()


def only_run(coordinator: CoordinatorFile) -> AbstractContextManager[None]:
    """The main server holds one run's state. A second run would mix its own into the first's checkpoints."""
    refusal = HealSplitError("Another run is using this deployment. Wait for it, or stop it.")
    return holding(coordinator.sites_dir, wait=5, refusal=refusal)


class Deployment:
    truth: Truth | None = None

    def __init__(self, coordinator: CoordinatorFile, settings: Settings, run: str = "") -> None:
        self._coordinator, self._settings, self._run = coordinator, settings, run
        self._starting, self._silent = True, set[int]()
        self.names: Sequence[str] = list(read_sites(coordinator).values())
        self.patience = coordinator.join_seconds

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

    def effort(self) -> dict[str, float]:
        return {}

    def round_trips(self, grid: Grid, task: Task) -> dict[str, float]:
        return time_links(grid, self.online(grid, fewest=1), self._settings, task, self._run)

    def deliver(self, grid: Grid, orders: list[Message], weights: Weights) -> list[Message]:
        """A round waits for every site. The audit does not wait long for one that was silent last time."""
        doubted = self._silent if orders[0].metadata.message_type in (AUDIT, OPINION) else set()
        replies = send_and_receive(grid, orders, timeout=self._settings.round_timeout, doubted=doubted)
        timely = [reply for reply in replies if not (reply.has_error() and reply.error.code in EXPIRED)]
        answered = {reply.metadata.reply_to_message_id for reply in timely}
        self._silent -= {order.metadata.dst_node_id for order in orders}
        self._silent |= {o.metadata.dst_node_id for o in orders if o.metadata.message_id not in answered}
        return replies
