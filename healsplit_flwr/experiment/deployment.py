"""The sites of a deployment, known by the keys with which their SuperNodes authenticate."""

import logging
import time
from collections.abc import Sequence

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from flwr.app import Message
from flwr.serverapp import Grid

from healsplit_flwr.config import Settings
from healsplit_flwr.config.hosts import CoordinatorFile
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.reporting.scores import Truth
from healsplit_flwr.types import Weights

log = logging.getLogger("flwr")


def read_sites(coordinator: CoordinatorFile) -> dict[bytes, str]:
    """Map each public key, as Flower reports it, to its site's name."""
    sites = {}
    for path in sorted(coordinator.sites_dir.glob("*.pub")):
        try:
            key = serialization.load_ssh_public_key(path.read_bytes())
        except (OSError, ValueError, UnsupportedAlgorithm) as error:
            raise HealSplitError(f"{path} is not an OpenSSH public key: {error}") from error
        sites[
            key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
        ] = path.stem
    if not sites:
        raise HealSplitError(f"{coordinator.sites_dir} holds no site's public key.")
    return sites


class Deployment:
    truth: Truth | None = None

    def __init__(self, coordinator: CoordinatorFile, settings: Settings) -> None:
        self._sites, self._timeout = read_sites(coordinator), settings.round_timeout
        self._starting = True
        self.names: Sequence[str] = list(self._sites.values())
        self.patience = coordinator.join_seconds

    def online(self, grid: Grid, *, fewest: int) -> dict[str, int]:
        """The first round waits for every site, and later ones only for `fewest`."""
        wanted, self._starting = len(self.names) if self._starting else fewest, False
        deadline = time.monotonic() + self.patience
        while True:
            nodes = {
                self._sites[n.public_key]: n.node_id for n in grid.get_nodes() if n.public_key in self._sites
            }
            if len(nodes) >= wanted or time.monotonic() > deadline:
                break
            time.sleep(1)
        if absent := sorted(set(self.names) - nodes.keys()):
            log.warning("Offline: %s", ", ".join(absent))
        return nodes

    def deliver(self, grid: Grid, orders: list[Message], weights: Weights) -> list[Message]:
        return list(grid.send_and_receive(orders, timeout=self._timeout))
