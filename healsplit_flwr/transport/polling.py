"""Sending Flower messages, and waiting for the replies no longer than need be."""

import logging
import threading
import time
from collections.abc import Collection, Sequence
from concurrent import futures

from flwr.app import Message
from flwr.serverapp import Grid

_SHORTEST, _LONGEST, _SHARE = 0.2, 3.0, 0.02
_PAUSE_A_SITE = 0.02
"""Each site's reply is asked for by itself, and the SuperLink has other work too."""
GRACE_SECONDS = 30.0
log = logging.getLogger("flwr")


def send_and_receive(
    grid: Grid, orders: Sequence[Message], *, timeout: float, doubted: Collection[int] = ()
) -> list[Message]:
    """Ask deployed sites. Flower's own loop looks every 3 seconds, and here the pause grows with the wait.

    Flower announces a reply before it is uploaded, and a pull then blocks until all of it is there. So each
    reply is pulled on a thread of its own. Once only `doubted` nodes are awaited, they get as long again as
    the others took, and `GRACE_SECONDS`.
    """
    started, replies = time.monotonic(), list[Message]()
    nodes = dict(
        zip(grid.push_messages(orders), (order.metadata.dst_node_id for order in orders), strict=False)
    )
    pulls: dict[str, futures.Future[list[Message]]] = {}
    while nodes and (gone := time.monotonic() - started) < timeout:
        if replies and all(node in doubted for node in nodes.values()):
            timeout, doubted = min(timeout, 2 * gone + GRACE_SECONDS), ()
        time.sleep(min(_LONGEST, max(_SHORTEST, _SHARE * gone, _PAUSE_A_SITE * len(nodes))))
        new = {order: _pull(grid, order) for order in nodes if order not in pulls}
        futures.wait(new.values(), _SHORTEST)
        for order, pull in list((pulls := pulls | new).items()):
            if pull.done() and (error := pulls.pop(order).exception()):
                log.warning("The reply of node %s cannot be read: %r", nodes.pop(order, None), error)
            elif order not in pulls and (arrived := pull.result()):
                replies += arrived
                nodes = {key: node for key, node in nodes.items() if key not in _answered(arrived)}
    return replies


def send_in_turns(grid: Grid, orders: Sequence[Message], *, timeout: float, most: int) -> list[Message]:
    """Ask simulated clients, so that Flower holds no more than `most` unanswered orders."""
    unsent, awaited, replies, started = list(orders), set[str](), list[Message](), time.monotonic()
    while (unsent or awaited) and time.monotonic() - started < timeout:
        if turn := unsent[: most - len(awaited)]:
            awaited.update(grid.push_messages(turn))
            del unsent[: len(turn)]
        time.sleep(_SHORTEST)
        replies += (new := list(grid.pull_messages(awaited)))
        awaited -= _answered(new)
    return replies


def _answered(replies: Sequence[Message]) -> set[str]:
    return {reply.metadata.reply_to_message_id for reply in replies}


def _pull(grid: Grid, order: str) -> futures.Future[list[Message]]:
    """An executor's threads would keep the process from ending."""
    pulled = futures.Future[list[Message]]()

    def pull() -> None:
        try:
            pulled.set_result(list(grid.pull_messages([order])))
        except Exception as error:
            pulled.set_exception(error)

    threading.Thread(target=pull, daemon=True).start()
    return pulled
