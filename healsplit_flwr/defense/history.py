"""What the defense remembers from round to round, besides its networks."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from healsplit_flwr.defense.labels.memory import LabelMemory
from healsplit_flwr.defense.screening.corruption import Screen


class History:
    def __init__(self, plugins: Mapping[str, Any] | None = None) -> None:
        self.rounds = 0
        self.excess: dict[str, float] = {}
        """A moving average of the share of each client's samples that looked poisoned."""
        self.trust: dict[str, float] = {}
        """How many median clients each counted for in its latest round; 0 if it was a suspect."""
        self.labels = LabelMemory()
        self.screen: Screen | None = None
        self.screened: set[str] = set()
        """The clients that sent corrupt samples in their latest round."""
        self.clashes: dict[str, set[str]] = {}
        """For a client, those that label its kinds of sample differently."""
        self._plugins = {role: plugin for role, plugin in (plugins or {}).items() if plugin}

    def state_dict(self) -> dict[str, Any]:
        return {
            "rounds": self.rounds,
            "excess": dict(self.excess),
            "trust": dict(self.trust),
            "labels": self.labels.state_dict(),
            "screen": asdict(self.screen) if self.screen else None,
            "screened": sorted(self.screened),
            "clashes": {name: sorted(others) for name, others in self.clashes.items()},
            "plugins": {role: plugin.state_dict() for role, plugin in self._plugins.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.rounds, self.excess, self.trust = state["rounds"], dict(state["excess"]), dict(state["trust"])
        self.labels = LabelMemory.from_state(state["labels"])
        self.screen = Screen(**state["screen"]) if state["screen"] else None
        self.screened = set(state["screened"])
        self.clashes = {name: set(others) for name, others in state["clashes"].items()}
        for role, plugin in self._plugins.items():
            plugin.load_state_dict(state["plugins"][role])
