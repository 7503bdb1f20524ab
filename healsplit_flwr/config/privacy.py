"""How much a site's noised sums may reveal. docs/privacy.md explains the guarantee."""

from typing import Annotated

from pydantic import Field

from healsplit_flwr.config.base import Group

Epsilon = Annotated[float, Field(ge=0.1, le=1000)]
_RUNS = 5


class Privacy(Group):
    epsilon: Epsilon = 8.0
    """Under `release = "sums"`, for all that a simulated site sends. A real site's owner sets its own."""


class Allowance(Privacy):
    """What an owner grants."""

    total_epsilon: float | None = Field(default=None, ge=0)
    """Of all runs together."""

    @property
    def total(self) -> float:
        return _RUNS * self.epsilon if self.total_epsilon is None else self.total_epsilon
