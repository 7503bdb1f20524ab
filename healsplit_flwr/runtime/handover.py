"""Flower's simulation looks for orders, and then for replies, ten times a second. Here each is announced."""

import threading
from collections.abc import Callable, Iterable
from queue import Queue
from typing import Any

from flwr.app import Message
from flwr.server.superlink.fleet.vce import vce_api
from flwr.server.superlink.linkstate import LinkState
from flwr.superlink.grid.inmemory_grid import InMemoryGrid

_LONGEST_PAUSE = 0.1
_ordered, _answered = threading.Event(), threading.Event()


def hand_over_at_once() -> None:
    """Call it before the simulation starts."""
    push, pull = InMemoryGrid.push_messages, InMemoryGrid.pull_messages

    def pull_when_answered(grid: InMemoryGrid, message_ids: Iterable[str]) -> Iterable[Message]:
        grid.pull_interval = 0
        _await(_answered)
        return pull(grid, message_ids)

    for name, method in (
        ("push_messages", _announcing(push, _ordered)),
        ("pull_messages", pull_when_answered),
    ):
        setattr(InMemoryGrid, name, method)
    vars(vce_api)["add_messages_to_queue"] = _feed


def _feed(state: LinkState, queue: Queue[Message], nodes: Iterable[int], stop: threading.Event) -> None:
    vars(state)["store_message_res"] = _announcing(state.store_message_res, _answered)
    while not stop.is_set():
        for node in nodes:
            for message in state.get_message_ins(node_id=node, limit=None):
                queue.put(message)
        while not (_await(_ordered) or stop.is_set()):
            pass


def _announcing(function: Callable[..., Any], event: threading.Event) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        finally:
            event.set()

    return call


def _await(event: threading.Event) -> bool:
    if happened := event.wait(_LONGEST_PAUSE):
        event.clear()
    return happened
