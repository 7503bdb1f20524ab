"""Sending Flower messages, and waiting for the replies no longer than need be."""

import time
from collections.abc import Sequence

from flwr.app import Message
from flwr.serverapp import Grid

_SHORTEST, _LONGEST, _SHARE = 0.2, 3.0, 0.02


def send_and_receive(
    grid: Grid, orders: Sequence[Message], *, timeout: float, most: int = 0
) -> list[Message]:
    """A deployment's grid looks every 3 seconds. Here the pause is a small share of the time gone by.

    With `most`, Flower holds no more unanswered orders than that.
    """
    unsent, awaited, replies, started = list(orders), set[str](), list[Message](), time.monotonic()
    while (unsent or awaited) and (gone := time.monotonic() - started) < timeout:
        if turn := unsent[: most - len(awaited) if most else None]:
            awaited.update(grid.push_messages(turn))
            del unsent[: len(turn)]
        time.sleep(_SHORTEST if most else min(_LONGEST, max(_SHORTEST, _SHARE * gone)))
        replies += (new := list(grid.pull_messages(awaited)))
        awaited -= {reply.metadata.reply_to_message_id for reply in new}
    return replies
