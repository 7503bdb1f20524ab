"""What the defense remembers from round to round, besides its networks."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from healsplit_flwr.defense.labels.audits import Audits
from healsplit_flwr.defense.labels.relabel import LabelErrors
from healsplit_flwr.defense.screening.corruption import Screen


class History:
    def __init__(self, plugins: Mapping[str, Any] | None = None) -> None:
        self.rounds = 0
        self.excess: dict[str, float] = {}
        """A moving average of the share of each client's samples that looked poisoned."""
        self.trust: dict[str, float] = {}
        """How many median clients each counted for in its latest round; 0 if it was a suspect."""
        self.label_errors = LabelErrors()
        self.screen: Screen | None = None
        self.screened: set[str] = set()
        """The clients that sent corrupt samples in their latest round."""
        self.clashes: dict[str, set[str]] = {}
        """For a client, those that label its kinds of sample differently."""
        self.audits = Audits()
        self._plugins = {role: plugin for role, plugin in (plugins or {}).items() if plugin}

    def state_dict(self) -> dict[str, Any]:
        return {
            "rounds": self.rounds,
            "excess": dict(self.excess),
            "trust": dict(self.trust),
            "label_errors": self.label_errors.state_dict(),
            "screen": asdict(self.screen) if self.screen else None,
            "screened": sorted(self.screened),
            "clashes": {name: sorted(others) for name, others in self.clashes.items()},
            "audits": self.audits.state_dict(),
            "plugins": {role: plugin.state_dict() for role, plugin in self._plugins.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.rounds, self.excess, self.trust = state["rounds"], dict(state["excess"]), dict(state["trust"])
        self.label_errors.load_state_dict(state["label_errors"])
        self.screen = Screen(**state["screen"]) if state["screen"] else None
        self.screened = set(state["screened"])
        self.clashes = {name: set(others) for name, others in state["clashes"].items()}
        self.audits = Audits.from_state(state["audits"])
        for role, plugin in self._plugins.items():
            plugin.load_state_dict(state["plugins"][role])
