"""What leaves a deployed site, read on its way and held against the site's file, log and preview."""

from collections import Counter

import pytest
import torch
from flwr.app import ConfigRecord, RecordDict
from flwr.common.serde import recorddict_to_proto
from typer.testing import CliRunner

from healsplit_flwr.cli.site import app
from healsplit_flwr.config import load_settings
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.preflight.preview import preview
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.site import releases, work
from healsplit_flwr.site.client import prepare
from healsplit_flwr.site.gate import Gate, Refusal, opened
from healsplit_flwr.transport import messages
from healsplit_flwr.transport.codec import encode
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Task
from tests.helpers.hosts_main_server import SITES
from tests.helpers.rows import patients
from tests.helpers.sites import deploy


def site_file(folder, *lines):
    (path := folder / "site.toml").write_text("\n".join(['name = "bern"', 'main-server = "h:1"', *lines]))
    return str(path)


def size_of(reply):
    if reply.has_error():
        return len(reply.error.reason.encode())
    return len(recorddict_to_proto(reply.content).SerializeToString())


@pytest.mark.parametrize("frozen", [False, True])
def test_the_log_accounts_for_every_byte_and_the_preview_foretells_it(sites, vit, tmp_path, frozen):
    for name in SITES:
        sites.set(name, model_dir=vit)
    sites.set("bern", allow={"thumbnails": True, "samples": 50})
    sites.set("chur", data_dir=tmp_path)
    chosen = {"model": str(vit)} if frozen else {"image-size": 28, "samples-per-round": 40, "wire-bits": 8}
    deploy(sites, tmp_path / "run", **chosen, **{"test-ratio": 0.2})
    folder = RunFolder.open(tmp_path / "run")

    for name in SITES:
        logged = {"main server": [], "coordinator": []}
        for line in sites.log(name):
            logged[line["to"]].append(sum(line["bytes"].values()))
            assert line["run"] == folder.id
        assert logged["main server"] == [len(batch.SerializeToString()) for batch in sites.batches[name]]
        assert logged["coordinator"] == [size_of(reply) for reply in sites.replies[name]]
    assert not sites.batches["chur"] and all(reply.has_error() for reply in sites.replies["chur"])

    for name in ("basel", "bern"):
        lines = sites.log(name)
        sent = sum((Counter(line["bytes"]) for line in lines), Counter())
        assert sent["smashed data"] == sum(len(batch.smashed.data) for batch in sites.batches[name])
        assert sent.pop(releases.OTHER) < sent.total() / 10
        told = preview(sites.file(name), folder.settings())
        assert told.bytes == sent and sites.log(name) == lines and len(told.pairs) == 4
    assert told.samples == 50 and "thumbnail bits" in sent
    assert f"  To the main server: smashed data, {sent['smashed data']:,} bytes" in releases.totals(lines)


def test_a_run_that_skips_the_question_gets_no_sample_either(sites, tmp_path, caplog):
    for name in SITES:
        sites.set(name, release=None)
    with pytest.raises(HealSplitError, match="refuses to send smashed data"):
        deploy(sites, tmp_path, **{"image-size": 28})
    assert not any(sites.batches.values())
    assert f'{sites.file("bern")}: release = "smashed-data"' in caplog.text


@pytest.mark.parametrize("field", ["smashed", "labels", "keys", "sketches", "copies"])
def test_the_gate_itself_stops_a_tensor_that_the_policy_does_not_allow(tmp_path, field):
    gate = Gate(site_file(tmp_path))
    with pytest.raises(Refusal):
        gate._batch(pb.Batch(**{field: encode(torch.ones(2))}))
    with pytest.raises(Refusal):
        gate.reply(RecordDict({"metrics": ConfigRecord({"samples": 7})}))
    assert [line["bytes"] for line in releases.read(tmp_path)] == [{}, {}]


def test_what_cannot_be_logged_is_not_sent_and_a_torn_line_loses_no_other(tmp_path):
    gate = Gate(site_file(tmp_path, 'release = "smashed-data"'))
    (tmp_path / releases.LOG).write_text('{"run": "cut of')
    gate.reply(RecordDict())
    assert len(list(releases.read(tmp_path))) == 1
    (tmp_path / releases.LOG).unlink()
    (tmp_path / releases.LOG).mkdir()
    with pytest.raises(HealSplitError, match="so it sends nothing"):
        gate._batch(pb.Batch(labels=encode(torch.ones(2))))


def test_a_librarys_error_stays_at_the_site(tmp_path, caplog):
    with pytest.raises(HealSplitError, match="Its own log says why") as raised, opened(site_file(tmp_path)):
        float("a cell of the table")
    assert "a cell" in caplog.text and "a cell" not in str(raised.value) and not raised.value.__cause__


def test_only_the_allowed_columns_shape_what_leaves(tmp_path):
    patients(200).drop(columns="site").to_csv(tmp_path / "rows.csv", index=False)
    lines = 'release = "smashed-data"', 'data-dir = "rows.csv"', 'allow.columns = ["Dose", "absent"]'
    told = preview(tmp_path / site_file(tmp_path, *lines), load_settings({"dataset": "table"}))
    assert list(told.layout) == ["dose"]
    assert {shown.partition(":")[0] for pair in told.pairs for shown in pair if shown} == {"dose"}


def table_order(settings):
    content, task = (
        RecordDict({messages.ARRAYS: messages.to_record({})}),
        Task(("ill", "well"), 0, 0, (), (), kind="table"),
    )
    shared = load_settings({"dataset": "table"}, settings).for_clients()
    order = messages.Order(
        round=0, client="bern", token="", timeout=1, proximal_mu=0, settings=shared, task=task
    )
    messages.attach(content, order)
    return content


def table_site(folder, table, *lines):
    folder.mkdir(exist_ok=True)
    table.to_csv(folder / "rows.csv", index=False)
    return site_file(folder, 'release = "smashed-data"', 'data-dir = "rows.csv"', *lines)


@pytest.mark.parametrize("release", ["smashed-data", "sums"])
def test_a_column_that_is_kept_back_moves_no_row_to_another_place_or_split(tmp_path, release):
    table, seen = patients(80).drop(columns="site"), []
    for name, rows in enumerate(
        [table, table.assign(pain=table.pain[::-1].to_numpy(), dose="1,250", text=table.pain)]
    ):
        gate = Gate(table_site(tmp_path / str(name), rows, 'allow.columns = ["age"]', 'dataset = "table"'))
        order = table_order({"release": release, "columns.numbers": "age,pain", "skip-unreadable": True})
        data = prepare(order, gate, sums=release == "sums").data
        assert list(data.train.dataset.values.columns) == ["age"]
        seen.append([part.indices.tolist() for part in (data.train, data.held_out)])
    assert seen[0] == seen[1] and all(seen[0])


def test_all_runs_together_get_no_more_samples_than_allowed(tmp_path):
    table = patients(120).assign(first=["a", "b", "", ""] * 30, second=["", "", "a", "b"] * 30)
    table[["first", "second"]] = table[["first", "second"]].replace({"a": "ill", "b": "well"})
    file = table_site(tmp_path, table, "allow.samples = 30")

    def sent(label, run):
        order = table_order({"columns.label": label, "skip-unreadable": True})
        samples = prepare(order, Gate(file, run=run)).data.everything
        return {samples.dataset.name(index) for index in samples.indices}

    assert len(sent("second", run="")) == 30  # A preview uses nothing up.
    assert len(first := sent("first", run="1")) == 30 and sent("label", run="2") == first
    with pytest.raises(HealSplitError, match="Its own log says why"):
        sent("second", run="3")


def test_no_error_quotes_a_cell_or_the_sites_file(tmp_path, caplog):
    table = patients(40).assign(born=[f"0{row % 9 + 1}/11/19{row + 40}" for row in range(40)])
    for lines, secret in (((), "/11/19"), (('corrections = "ward-7.csv"',), "ward-7")):
        with pytest.raises(HealSplitError) as raised, opened(table_site(tmp_path, table, *lines)) as gate:
            work.describe(table_order({}), gate)
        assert secret in caplog.text and "Its own log says why" in str(raised.value)
        assert secret not in str(raised.value)


def test_the_log_is_read_through_a_link_and_after_the_data_is_gone(tmp_path):
    Gate(file := table_site(tmp_path / "site", patients(8)), run="first").reply(RecordDict())
    (tmp_path / "site" / "rows.csv").unlink()
    (link := tmp_path / "site.toml").symlink_to(file)
    assert "Run first" in CliRunner().invoke(app, ["log", str(link)]).output
