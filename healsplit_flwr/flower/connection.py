"""The main server and the clients of a user's app: a deployment's, or else those of this machine."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from flwr.serverapp import Grid

from healsplit_flwr.config import Limits, Settings
from healsplit_flwr.config.hosts import COORDINATOR_VARIABLE, CoordinatorFile, read_secret
from healsplit_flwr.coordinator.deployment import Deployment, only_run
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.simulation.main_server import local_main_server
from healsplit_flwr.strategy.federation import Roster
from healsplit_flwr.transport.channel import Endpoint, Tls
from healsplit_flwr.transport.control import Control
from healsplit_flwr.transport.messages import Role

JOIN_SECONDS = 120.0


@dataclass(frozen=True)
class Connection:
    control: Control
    roster: Roster
    role: Role | None
    """Tells a client where the main server is. A site reads that from its own file instead."""


@dataclass(frozen=True)
class Nodes:
    """Every connected node is a client, named by its id."""

    grid: Grid

    @property
    def names(self) -> Sequence[str]:
        return list(self.online(self.grid, fewest=0))

    def online(self, grid: Grid, *, fewest: int) -> dict[str, int]:
        deadline = time.monotonic() + JOIN_SECONDS
        while len(nodes := list(grid.get_node_ids())) < fewest and time.monotonic() < deadline:
            time.sleep(0.2)
        return {str(node): node for node in nodes}


@contextmanager
def connect(grid: Grid, settings: Settings, *, fewest: int) -> Iterator[Connection]:
    if path := os.environ.get(COORDINATOR_VARIABLE):
        coordinator = CoordinatorFile.read(Path(path))
        endpoint = Endpoint(coordinator.main_server, Tls.of(coordinator))
        credential = read_secret(coordinator.credential_file)
        with only_run(coordinator), closing(Control(endpoint, credential)) as control:
            yield Connection(control, Deployment(coordinator, settings).roster, None)
        return
    roster = Nodes(grid)
    if (online := len(roster.online(grid, fewest=fewest))) < fewest:
        raise HealSplitError(
            f"{online} nodes are connected, and min_available_nodes is {fewest}. "
            f"For a simulation, pass --federation-config num-supernodes={fewest} to flwr run."
        )
    limits = settings.limits.only(Limits, streams=max(settings.limits.streams, online))
    logs = Path(tempfile.mkdtemp(prefix="healsplit-"))
    with local_main_server(limits, logs / "main-server.log") as control:
        yield Connection(control, roster, Role(main_server=control.endpoint.address, shard=0))
    shutil.rmtree(logs)  # It stays after a failure, whose message may point to it.
