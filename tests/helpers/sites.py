"""Deployed sites in this process, and a main server with TLS. Every message is read on its way."""

import copy
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest
import tomli_w
from flwr.app import Context, Error, Message, RecordDict
from flwr.common.serde import message_to_proto

from client_app.app import app
from healsplit_flwr.config import load_settings
from healsplit_flwr.coordinator.plan import plan_deployment
from healsplit_flwr.coordinator.runner import Runner
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.site import releases
from healsplit_flwr.support.seeding import derive_seed
from healsplit_flwr.transport import stream
from healsplit_flwr.transport.channel import MainServerError
from healsplit_flwr.transport.messages import FETCH, read_order
from healsplit_flwr.transport.stream import Call, open_call
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from tests.helpers.hosts_main_server import SITES, running_main_server
from tests.helpers.local import LocalGrid
from tests.helpers.pretrained import COLORS


class Sites:
    truth, patience, names = None, 0, SITES

    def __init__(self, server):
        self.server, self.roster, self.effort, self.seen, self.refusals = server, self, dict, [], []
        self.batches, self.replies, self.orders = defaultdict(list), defaultdict(list), []
        LocalGrid()

    def file(self, name):
        return self.server.bundles / "sites" / name / "site.toml"

    def set(self, name, **values):
        """None removes a line."""
        changes = {k.replace("_", "-"): str(v) if isinstance(v, Path) else v for k, v in values.items()}
        lines = tomllib.loads(self.file(name).read_text()) | changes
        self.file(name).write_text(tomli_w.dumps({k: v for k, v in lines.items() if v is not None}))

    def log(self, name):
        return list(releases.read(self.file(name).parent))

    def round_trips(self, grid, task):
        return {}

    def online(self, grid, *, fewest):
        return {name: number for number, name in enumerate(SITES, 1)}

    def deliver(self, grid, orders, weights):
        if orders[0].metadata.message_type == FETCH:
            self._borrow(read_order(orders[0].content)[0].token, orders)
        replies = [self._answer(order) for order in orders]
        self.seen += [message_to_proto(message).SerializeToString() for message in (*orders, *replies)]
        return replies

    def _answer(self, order):
        order.metadata.__dict__["_message_id"] = str(derive_seed(id(order), len(self.seen)))
        self.orders.append(read := read_order(order.content)[0])
        site = {"site": str(self.file(read.client))}
        self.speaking = self.batches[read.client]
        try:
            reply = app(order, Context(1, order.metadata.dst_node_id, site, RecordDict(), {}))
        except Exception as error:
            assert not error.__cause__
            reply = Message(Error(2, str(error)), reply_to=order)
        self.speaking = []
        self.replies[read.client].append(copy.deepcopy(reply))
        return reply

    def _borrow(self, token, orders):
        """The first site asks for the second's findings, with its own token and with the second's."""
        second = read_order(orders[1].content)[0]
        for offered in (token, second.token):
            endpoint = self.server.endpoint(SITES[0])
            with (
                pytest.raises(MainServerError) as refused,
                open_call(endpoint, client=second.client, token=offered) as ask,
            ):
                ask(pb.Batch())
            self.refusals.append(refused.value.code.name)


@pytest.fixture(scope="session")
def site_server(tmp_path_factory):
    with running_main_server(tmp_path_factory.mktemp("hosts")) as server:
        yield server


@pytest.fixture
def sites(site_server, photos, monkeypatch):
    sites = Sites(site_server)
    for name in SITES:
        unset = dict.fromkeys(("allow", "model_dir", "attack", "attack_options"))
        sites.set(name, dataset="folder", data_dir=photos / name, release="smashed-data", **unset)
        (sites.file(name).parent / releases.LOG).unlink(missing_ok=True)

    def noted(message):
        sites.seen.append(message.SerializeToString())
        if isinstance(message, pb.Batch):
            sites.speaking.append(message)
        return message

    monkeypatch.setattr(
        stream, "Call", lambda put, answers: Call(lambda batch: put(noted(batch)), map(noted, answers))
    )
    return sites


def deploy(sites, out, **changes):
    chosen = {
        "dataset": "folder",
        "classes": list(COLORS),
        "evaluation": "federated",
        "rounds": 2,
        "attack": "none",
    }
    settings = load_settings(chosen, {"test-ratio": 0.05, "validation-ratio": 0, "out": str(out)}, changes)
    folder = RunFolder.create(settings, deployed=True)
    return Runner(plan_deployment(settings, SITES), folder, None, sites.server.control, sites).run()
