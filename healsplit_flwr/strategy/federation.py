"""What a strategy works with. Nothing here leads to a simulation's attackers or to the sites' data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median_high
from typing import Protocol

from flwr.serverapp import Grid

from healsplit_flwr.aggregation.weights import WeightLayout, prefixed, within
from healsplit_flwr.config import ClientSettings, FederationSettings
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models import Halves
from healsplit_flwr.split.modes import Mode, mode_of
from healsplit_flwr.transport.control import Control
from healsplit_flwr.types import Samples, Task, Weights

CLIENT, SERVER = "client.", "server."
"""The joined model has each half's entries under these prefixes."""
_HARMLESS_WINDOW = 5


class MissedQuorum(HealSplitError):
    """Too few clients finished a round. Nothing was changed, so it can be tried again."""


class Roster(Protocol):
    """The clients by lasting name. History follows the name, whatever node id Flower hands out."""

    @property
    def names(self) -> Sequence[str]: ...

    def online(self, grid: Grid, *, fewest: int) -> dict[str, int]:
        """Return the node id of each reachable client, after waiting a while for `fewest` of them."""
        ...


@dataclass(frozen=True)
class Federation:
    settings: FederationSettings
    task: Task
    halves: Halves
    """A scratch copy of the model: load weights into it before each use."""
    control: Control
    roster: Roster
    root: Samples | None = None
    """The server's own clean samples, which only FLTrust uses."""
    windows: dict[str, int] = field(default_factory=dict)
    """The batches that each client keeps in flight, where they are more than one."""

    @property
    def mode(self) -> Mode:
        return mode_of(self.halves, sums=self.settings.sends_sums)

    @property
    def participants(self) -> int:
        return self.settings.participants(len(self.roster.names))

    def quorum(self, invited: int) -> int:
        return max(self.settings.min_clients, math.ceil(self.settings.quorum * invited - 1e-9))

    def window(self, client: str) -> int:
        return self.windows.get(client, self.settings.window or 1)

    def client_settings(self, server_round: int) -> ClientSettings:
        """A whole window of steps is taken before the first one's effect shows, so wide ones take less.

        All get one rate. With their own, a near site would move further than far ones, and be rejected.
        """
        settings = self.settings.for_clients(server_round)
        usual = median_high(map(self.window, self.roster.names))
        return settings.only(
            ClientSettings, learning_rate=settings.learning_rate * min(1, _HARMLESS_WINDOW / usual)
        )

    def layouts(self, *, joint: bool) -> list[WeightLayout]:
        client = WeightLayout.of(self.halves.client, CLIENT)
        server = WeightLayout.of(self.halves.server, SERVER)
        return [client + server] if joint or not self.mode.trains_client else [client, server]

    def weights(self) -> Weights:
        joined = prefixed(self.halves.client.state_dict(), CLIENT) | prefixed(
            self.halves.server.state_dict(), SERVER
        )
        return {name: value.clone() for name, value in joined.items()}

    def load(self, weights: Weights) -> Halves:
        self.halves.client.load_state_dict(within(weights, CLIENT))
        self.halves.server.load_state_dict(within(weights, SERVER))
        return self.halves
