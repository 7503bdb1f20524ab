"""Sending Flower messages, and waiting for the replies no longer than need be."""

import time
from collections.abc import Sequence

from flwr.app import Message
from flwr.serverapp import Grid

_SHORTEST, _LONGEST, _SHARE = 0.2, 3.0, 0.02


def send_and_receive(grid: Grid, orders: Sequence[Message], *, timeout: float) -> list[Message]:
    """A deployment's grid looks every 3 seconds. Here the pause is a small share of the time gone by."""
    awaited, replies, started = set(grid.push_messages(orders)), list[Message](), time.monotonic()
    while awaited and (gone := time.monotonic() - started) < timeout:
        time.sleep(min(_LONGEST, max(_SHORTEST, _SHARE * gone)))
        replies += grid.pull_messages(awaited)
        awaited -= {reply.metadata.reply_to_message_id for reply in replies}
    return replies
