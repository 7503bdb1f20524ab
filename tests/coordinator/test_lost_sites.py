"""Flower's real grid and object store, with sites that are cut off or stuck. No clock here is the wall's."""

import threading
from types import SimpleNamespace

import pytest
from flwr.app import Message, MessageType, MetricRecord, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.common.serde import message_to_proto
from flwr.proto import message_pb2, runtime_pb2
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
from flwr.supercore.run import Run
from flwr.superlink.grid.http_grid import HttpGrid
from google.protobuf.message import DecodeError

from healsplit_flwr.config import Settings
from healsplit_flwr.coordinator.deployment import Deployment
from healsplit_flwr.transport import messages, polling, sums
from tests.helpers.local import LocalGrid

TIMEOUT = 400


class SuperLink:
    """Node n answers after `delays[n]` seconds. A node that is `cut_off` announces its reply, and no more."""

    def __init__(self):
        self.now, self.delays, self.cut_off, self.given_up = 0.0, {}, set(), threading.Event()
        self.due, self.objects = {}, {}

    def sleep(self, seconds):
        self.now += seconds

    def expect(self, order):
        node = order.metadata.dst_node_id
        reply = Message(RecordDict({"from": MetricRecord({"node": node})}), reply_to=order)
        reply.metadata.__dict__["_message_id"] = reply.object_id
        self.due[order.metadata.message_id] = self.now + self.delays[node], reply
        if node not in self.cut_off:
            self.objects |= {key: part.deflate() for key, part in get_all_nested_objects(reply).items()}

    def PullMessages(self, request):
        ready = [self.due.pop(key)[1] for key in request.message_ids if self.due[key][0] <= self.now]
        return runtime_pb2.PullAppMessagesResponse(
            messages_list=[message_to_proto(remove_content_from_message(reply)) for reply in ready],
            message_object_trees=map(get_object_tree, ready),
        )

    def PullObject(self, request):
        content = self.objects.get(request.object_id)
        found = bool(content) or not self.given_up.is_set()
        return message_pb2.PullObjectResponse(
            object_found=found, object_available=bool(content), object_content=content
        )

    def ConfirmMessageReceived(self, request):
        pass


@pytest.fixture
def link(monkeypatch, tmp_path):
    LocalGrid()
    link, grid = SuperLink(), HttpGrid(token="none")
    grid._client = link
    grid.set_run(Run.create_empty(1))

    def push(run_id, orders):
        list(map(link.expect, orders))
        return [order.metadata.message_id for order in orders]

    grid._try_push_messages = push
    monkeypatch.setattr(polling, "time", SimpleNamespace(monotonic=lambda: link.now, sleep=link.sleep))
    monkeypatch.setattr("healsplit_flwr.coordinator.deployment.read_sites", lambda _: {})
    sites = Deployment(SimpleNamespace(join_seconds=0), Settings(round_timeout=TIMEOUT))

    def ask(kind):
        """The nodes that answered, and after how long."""
        began = link.now
        replies = sites.deliver(grid, [Message(RecordDict(), node, kind) for node in link.delays], {})
        return sorted(r.content["from"]["node"] for r in replies if r.has_content()), link.now - began

    link.ask = ask
    giving_up = threading.Timer(60, link.given_up.set)  # A pull that blocks then fails a test, not the suite.
    giving_up.start()
    yield link
    giving_up.cancel()
    link.given_up.set()


def test_a_site_that_is_cut_off_while_it_uploads_holds_up_no_other_reply(link):
    link.delays, link.cut_off = {2: 5, 3: 5, 4: 60}, {2}
    assert link.ask(MessageType.TRAIN)[0] == [3, 4] and not link.given_up.is_set()


def test_a_reply_that_cannot_be_read_costs_only_its_sender_the_round(link):
    def pull(request):
        if any(link.due[key][1].content["from"]["node"] == 2 for key in request.message_ids):
            raise DecodeError("garbled")
        return SuperLink.PullMessages(link, request)

    link.delays, link.PullMessages = {2: 5, 3: 5, 4: 60}, pull
    answered, waited = link.ask(MessageType.TRAIN)
    assert answered == [3, 4] and waited < TIMEOUT / 3


def test_a_site_that_first_sticks_in_the_audit_costs_no_other_its_findings(link):
    link.delays = {2: 10, 3: 20, 4: 10**6}
    assert link.ask(messages.AUDIT)[0] == [2, 3]


@pytest.mark.parametrize("audit", [messages.AUDIT, sums.OPINION])
def test_the_audit_waits_little_for_a_site_that_was_stuck_and_fully_for_a_slow_one(link, audit):
    link.delays = {2: 10, 3: 20, 4: 10**6}
    assert link.ask(MessageType.TRAIN)[0] == [2, 3]
    answered, waited = link.ask(audit)
    assert answered == [2, 3] and waited < TIMEOUT / 3
    link.delays[4] = 300  # A round gives it its whole time, and it is then doubted no more.
    assert link.ask(MessageType.TRAIN)[0] == link.ask(audit)[0] == [2, 3, 4]
