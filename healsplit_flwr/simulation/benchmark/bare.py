"""A Flower app whose rounds are empty. It imports nothing else."""

import json
import time
from pathlib import Path

from flwr.app import Context, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

client = ClientApp()
server = ServerApp()
_PATIENCE = 300


@client.train()
def answer(message: Message, context: Context) -> Message:
    return Message(RecordDict(), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    config, deadline = context.run_config, time.monotonic() + _PATIENCE
    while len(nodes := list(grid.get_node_ids())) < int(config["nodes"]) and time.monotonic() < deadline:
        time.sleep(0.1)
    times = [time.time()]
    for _ in range(int(config["rounds"])):
        orders = [Message(RecordDict(), node, MessageType.TRAIN) for node in nodes]
        replies = list(grid.send_and_receive(orders, timeout=_PATIENCE))
        if sum(reply.has_content() for reply in replies) < int(config["nodes"]):
            raise RuntimeError("Not every node answered.")
        times.append(time.time())
    Path(str(config["file"])).write_text(json.dumps(times))
