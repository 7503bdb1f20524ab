"""A plug-in strategy's state, for checkpoints."""

import logging
from functools import cache
from typing import Any

from flwr.app import ArrayRecord
from flwr.serverapp.strategy import Strategy

from healsplit_flwr.support.state import pack, restore_attributes, unpack
from healsplit_flwr.transport.messages import to_record, to_weights


def save_state(strategy: Any) -> dict[str, Any]:
    """Use its own `state_dict` if it has one. Otherwise copy every attribute that can be stored."""
    if hasattr(strategy, "state_dict"):
        return {"own": unpack(pack(strategy.state_dict()))}
    state: dict[str, Any] = {"values": {}, "records": {}, "strategies": {}}
    for name, value in vars(strategy).items():
        if isinstance(value, ArrayRecord):
            state["records"][name] = to_weights(value)
        elif isinstance(value, Strategy):
            state["strategies"][name] = save_state(value)
        elif not callable(value):
            try:
                state["values"][name] = unpack(pack(value))
            except TypeError as error:
                _warn_once(f"A resumed run will reset {type(strategy).__name__}.{name}: {error}.")
    return state


def load_state(strategy: Any, state: dict[str, Any]) -> None:
    if "own" in state:
        strategy.load_state_dict(state["own"])
        return
    restore_attributes(strategy, state["values"])
    for name, weights in state["records"].items():
        setattr(strategy, name, to_record(weights))
    for name, inner in state["strategies"].items():
        load_state(getattr(strategy, name), inner)


@cache
def _warn_once(text: str) -> None:
    logging.getLogger("flwr").warning("%s Give the strategy state_dict and load_state_dict methods.", text)
