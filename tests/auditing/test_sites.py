"""Real sites, by their own files, against a main server with TLS. Every message is read on its way."""

import base64
import hashlib
import shutil
import tomllib

import pytest
import tomli_w
from flwr.app import Context, Error, Message, RecordDict
from flwr.common.serde import message_to_proto
from PIL import Image

from client_app.app import app
from healsplit_flwr import open_run
from healsplit_flwr.config import load_settings
from healsplit_flwr.coordinator.plan import plan_deployment
from healsplit_flwr.coordinator.runner import Runner
from healsplit_flwr.data.loading import forget_datasets
from healsplit_flwr.report.cautions import cautions
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.support.seeding import derive_seed
from healsplit_flwr.transport import stream
from healsplit_flwr.transport.channel import MainServerError
from healsplit_flwr.transport.messages import FETCH, read_order
from healsplit_flwr.transport.stream import Call, open_call
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from tests.helpers.hosts_main_server import SITES, running_main_server
from tests.helpers.local import LocalGrid
from tests.helpers.pretrained import COLORS, tiny_vit


class Sites:
    truth, patience, names = None, 0, SITES

    def __init__(self, server):
        self.server, self.roster, self.effort, self.seen, self.refusals = server, self, {}, [], []
        LocalGrid()

    def file(self, name):
        return self.server.bundles / "sites" / name / "site.toml"

    def set(self, name, **values):
        kept = {k: v for k, v in tomllib.loads(self.file(name).read_text()).items() if k != "model-dir"}
        self.file(name).write_text(
            tomli_w.dumps(kept | {k.replace("_", "-"): str(v) for k, v in values.items()})
        )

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
        site = {"site": str(self.file(read_order(order.content)[0].client))}
        try:
            return app(order, Context(1, order.metadata.dst_node_id, site, RecordDict(), {}))
        except Exception as error:
            return Message(Error(2, repr((error, error.__cause__))), reply_to=order)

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


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_main_server(tmp_path_factory.mktemp("hosts")) as server:
        yield server


@pytest.fixture
def sites(server, messy, monkeypatch):
    sites = Sites(server)
    for name in SITES:
        sites.set(name, dataset="folder", data_dir=messy[0] / name)

    def noted(message):
        sites.seen.append(message.SerializeToString())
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


@pytest.mark.parametrize("frozen", [True, False])
def test_no_file_name_leaves_a_site_and_no_site_fetches_anothers_findings(
    sites, messy, vit, tmp_path, frozen
):
    summary = deploy(sites, tmp_path, **({"model": str(vit)} if frozen else {"image-size": 28}))
    table = (sites.file("bern").parent / "findings/bern.csv").read_text()
    assert table.count(",blue,label,red,") >= 5 and "blue/photo-red-0" in table
    assert summary["findings"]["sites"]["bern"]["label"] == table.count(",label,") - 1
    assert sorted(path.name for path in sites.file("basel").parent.glob("findings/[!.]*")) == [
        "basel.csv",
        "basel.html",
    ]
    assert sites.refusals == ["UNAUTHENTICATED"] * 2

    stored = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    everything, name = (
        b"".join([*sites.seen, *stored, sites.server.log.read_bytes()]),
        b"blue/photo-red-03.png",
    )
    assert sum(map(len, sites.seen)) > 300 * 64 * 4
    fingerprint = table.splitlines()[1].rpartition(",")[2][1:13]
    for trace in (
        fingerprint.encode(),
        b"photo-",
        base64.b64encode(name)[:12],
        hashlib.sha256(name).digest()[:8],
    ):
        assert trace not in everything


def test_an_error_about_a_file_stays_at_its_site(sites, tmp_path, caplog):
    (tmp_path / "data/red").mkdir(parents=True)
    (tmp_path / "data/red/photo-of-a-patient.png").write_text("broken")
    sites.set("chur", data_dir=tmp_path / "data")
    summary = deploy(sites, tmp_path / "run", **{"image-size": 28, "rounds": 1})
    assert "Its own log says why" in summary["findings"]["missing"]["chur"]
    assert b"photo-" not in b"".join(sites.seen) and "photo-of-a-patient" in caplog.text


def test_a_site_whose_data_changes_says_so_and_is_scored_on_no_new_sample(sites, messy, tmp_path, caplog):
    data = shutil.copytree(messy[0] / "basel", tmp_path / "data")
    sites.set("basel", data_dir=data)
    chosen = {"image-size": 28, "rounds": 1, "test-ratio": 0.3, "strategy": "fedavg"}
    assert "changed_data" not in deploy(sites, tmp_path / "run", **chosen)
    folder = RunFolder.open(tmp_path / "run")
    before = open_run(folder.path).sites["test_samples"]
    for path in list(data.glob("*/*.png")):  # The same pictures in other bytes, most of them trained on.
        Image.open(path).save(path.with_suffix(".bmp"))
    forget_datasets()
    folder.extend(2)
    summary = Runner(
        plan_deployment(folder.settings(), SITES), folder, None, sites.server.control, sites
    ).run()
    assert summary["changed_data"] == {"here": False, "sites": ["basel"]}
    assert "The data of basel has changed" in cautions(summary)[0] and "held out all along" in caplog.text
    assert open_run(folder.path).sites["test_samples"].equals(before) and before["basel"] > 20


def test_a_site_with_other_weights_loses_its_rounds(sites, tmp_path):
    sites.set("chur", model_dir=tiny_vit(tmp_path / "other", seed=4))
    deploy(sites, tmp_path / "run", model=str(tiny_vit(tmp_path / "model", seed=3)), rounds=1)
    lines = {line["client"]: line for line in RunFolder.open(tmp_path / "run").lines("verdicts.jsonl")}
    assert "are not the run's" in lines["chur"]["reason"] and lines["basel"]["outcome"] == "kept"
