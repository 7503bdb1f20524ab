"""A client's work for one message. Its result depends on no earlier one."""

import json
import os
import socket
import time

from flwr.app import ConfigRecord, MetricRecord, RecordDict

from healsplit_flwr.config.hosts import SiteFile
from healsplit_flwr.data.dataset import Subset
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.errors import HealSplitError, printable
from healsplit_flwr.site.client import NO_SITE_FILE, errors_kept_local, log, prepare
from healsplit_flwr.site.gate import Gate
from healsplit_flwr.site.modes import SENDERS
from healsplit_flwr.support.seeds import derive_seed
from healsplit_flwr.transport import messages
from healsplit_flwr.transport.channel import Endpoint, Tls
from healsplit_flwr.types import Samples


def train(content: RecordDict, gate: Gate, own: Samples | None = None) -> RecordDict:
    """Train on `own` samples, or else on this client's share of the data set that the order names."""
    started, cpu, client = time.perf_counter(), time.process_time(), prepare(content, gate, own)
    order = client.order
    seed = derive_seed(order.settings.seed, order.round, order.client)
    done = SENDERS[order.mode].train(client, seed)
    reply = RecordDict({messages.METRICS: MetricRecord({messages.EXAMPLES: done.samples})})
    reply[messages.ARRAYS] = messages.to_record(done.weights)
    if client.data.changed:
        reply[messages.CHANGED] = ConfigRecord()
    if client.simulated:
        if client.role.attack.attack != "none":
            reply[messages.TRUTH] = ConfigRecord({"rows": [*done.poison], "labels": [*done.poison.values()]})
        # A worker's parent is the daemon of its Ray node.
        host, busy = f"{socket.gethostname()}/{os.getppid()}", time.perf_counter() - started - done.waited
        seconds = {"busy": busy, "waited": done.waited, "cpu": time.process_time() - cpu}
        reply[messages.EFFORT] = ConfigRecord({"host": host, "worker": os.getpid(), **seconds})
    return reply


def evaluate(content: RecordDict, gate: Gate) -> RecordDict:
    """Send the local validation and test samples to the main server, which counts the answers."""
    client = prepare(content, gate)
    SENDERS[client.order.mode].evaluate(client)
    tested = len(client.data.held_out) - client.data.validation
    return RecordDict({messages.METRICS: MetricRecord({messages.EXAMPLES: tested})})


def describe(content: RecordDict, gate: Gate) -> RecordDict:
    """Summarize the training samples, for the layout that all sites will share."""
    client = prepare(content, gate)
    data = client.data.train
    assert isinstance(data, Subset)
    for note in data.dataset.notes:
        log.warning("%s", printable(note))
    with errors_kept_local(client.site):
        summary = kind_of(client.order.task).summarize(data.dataset.values, data.indices)
    return RecordDict({messages.SUMMARY: ConfigRecord({"json": json.dumps(summary)})})


def consent(content: RecordDict, gate: Gate) -> RecordDict:
    """Say whether the site's file allows a run, before anything is sent for it."""
    found = gate.consider(content)
    if messages.read_order(content)[0].settings.release == "auto" and _site(gate).release == "sums":
        found = []  # The coordinator will ask again, once it has chosen.
    gate.tell_owner(found)
    answer = messages.Consent(release=_site(gate).release, refuses=[objection.what for objection in found])
    return RecordDict({messages.ANSWER: ConfigRecord({"json": answer.model_dump_json()})})


def time_link(content: RecordDict, gate: Gate) -> RecordDict:
    gate.require(gate.consider(content))
    milliseconds = Endpoint(_site(gate).main_server, Tls.of(_site(gate))).round_trip_ms()
    return RecordDict({messages.ROUND_TRIP: MetricRecord({messages.ROUND_TRIP: milliseconds})})


def _site(gate: Gate) -> SiteFile:
    if not gate.site:
        raise HealSplitError(NO_SITE_FILE)
    return gate.site
