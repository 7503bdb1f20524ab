"""Asking the sites what their samples look like, so that all of them encode alike."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from healsplit_flwr.config import Settings
from healsplit_flwr.data import load_dataset, partition
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.inputs import kind_of
from healsplit_flwr.strategy.replies import failure
from healsplit_flwr.transport import messages
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Task

log = logging.getLogger("flwr")


def survey_shards(settings: Settings, task: Task) -> list[Any]:
    """A simulation's clients answer as sites would."""
    dataset = load_dataset(shared := settings.for_clients())
    shards = partition(dataset, shared).clients
    return [kind_of(task).summarize(dataset.pixels, rows) for rows in shards if len(rows)]


def survey_sites(grid: Grid, nodes: Mapping[str, int], settings: Settings, task: Task) -> list[Any]:
    sent, timeout = {}, settings.round_timeout
    for name, node in sorted(nodes.items()):
        content = RecordDict({messages.ARRAYS: messages.to_record({})})
        shared = settings.for_clients()
        order = messages.Order(
            round=0, client=name, token="", timeout=timeout, proximal_mu=0, settings=shared, task=task
        )
        messages.attach(content, order)
        sent[name] = Message(content, node, messages.DESCRIBE, ttl=timeout)
    answers = {
        r.metadata.reply_to_message_id: r for r in grid.send_and_receive(list(sent.values()), timeout=timeout)
    }
    summaries, causes = [], ["no site is online"]
    for name, message in sent.items():
        reply = answers.get(message.metadata.message_id)
        try:
            if (cause := failure(reply, pb.Tally())) or reply is None:
                raise ValueError(cause)
            summaries.append(json.loads(str(reply.content.config_records[messages.SUMMARY]["json"])))
        except (KeyError, RecursionError, ValueError) as error:
            causes.append(f"{name}: {error}")
            log.warning("%s does not describe its data: %s", name, error)
    if len(summaries) < max(1, settings.quorum * len(nodes)):
        raise HealSplitError(f"Only {len(summaries)} sites described their data. For example {causes[-1]}")
    return summaries
