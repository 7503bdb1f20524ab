"""Simulations in which the clients send only noised sums, through a real main server."""

from itertools import cycle

import pytest
import torch

from healsplit_flwr.config import load_settings
from healsplit_flwr.coordinator.plan import check_names
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.store import read_model
from healsplit_flwr.report.terminal import show_summary
from healsplit_flwr.report.writing import write_report
from healsplit_flwr.runs.findings import read_findings
from healsplit_flwr.runs.folder import METRICS, MODEL, VERDICTS, RunFolder
from healsplit_flwr.simulation.runs import simulate
from healsplit_flwr.site import sums as site
from healsplit_flwr.transport.codec import encode
from tests.helpers.local import LocalGrid, run_locally
from tests.helpers.pretrained import shop_settings
from tests.helpers.rows import CLINICS, patients


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    patients(2400).to_csv(path := tmp_path_factory.mktemp("table") / "rows.csv", index=False)
    return {"dataset": "table", "data-dir": str(path), "partition": "site", "release": "sums"}


@pytest.mark.slow
def test_a_table_is_learned_within_the_epsilon(control, tmp_path, table, capsys):
    folder = run_locally(control, tmp_path / "run", table | {"evaluation": "federated"})
    summary = folder.summary()
    assert summary["accuracy"] > 0.8 and 0 < summary["privacy"]["accuracy_noise"] < 0.05
    assert list(summary["privacy"]["sites"]) == CLINICS
    assert all(6 < own["epsilon"] <= 8 for own in summary["privacy"]["sites"].values())
    assert folder.is_finished() and folder.settings().model == "linear"
    show_summary(folder), write_report(folder.path)
    assert f"epsilon {summary['privacy']['epsilon']:.2f}" in capsys.readouterr().out


def test_two_sites_cannot_be_judged_and_the_run_says_so(control, tmp_path, table):
    summary = run_locally(control, tmp_path / "run", table | {"partition": "iid", "clients": 2}).summary()
    assert summary["rounds_undefended"] == summary["rounds"] > 0


def test_photos_are_learned_and_wrong_labels_found(control, tmp_path, photos, vit):
    attack = {"attack": "lp", "poison-ratio": 0.3, "privacy.epsilon": 1000, "findings": "share"}
    folder = run_locally(control, tmp_path / "run", shop_settings(photos, vit, release="sums", **attack))
    summary = folder.summary()
    assert summary["accuracy"] > 0.9 and summary["findings"]["scores"]["f1"] > 0.7
    assert summary["rounds_undefended"] == 0
    assert read_findings(folder.path)["site"].mode()[0] in summary["clients"]["attackers"]


@pytest.mark.slow
def test_a_resumed_run_gets_the_same_noise(control, tmp_path, table):
    whole = run_locally(control, tmp_path / "run", table | {"strategy": "linear"})
    weights, spent = read_model(whole.path / MODEL)[1], whole.summary()["privacy"]
    for lost in (*whole.path.glob("checkpoints/*"), *whole.path.glob("*.safetensors")):
        lost.unlink()
    (whole.path / "layout.json").unlink()

    def stop(order, reply):
        if order.round == 2:
            raise KeyboardInterrupt
        return reply

    with pytest.raises(KeyboardInterrupt):
        simulate(LocalGrid(tamper=stop), whole, control)
    assert len(whole.lines(METRICS)) == 1 and not (whole.path / MODEL).exists()
    assert simulate(LocalGrid(), RunFolder.open(whole.path), control)["privacy"] == spent
    torch.testing.assert_close(read_model(whole.path / MODEL)[1], weights, rtol=0, atol=0)


@pytest.mark.slow
def test_malformed_sums_cost_their_sender_the_round(control, tmp_path, table, monkeypatch):
    faults = cycle([lambda value: value * torch.nan, lambda value: value[None], lambda value: value.long()])
    real = site.Client.call

    def call(client):
        fault = next(faults) if client.order.client == "bern" else lambda value: value
        monkeypatch.setattr(site, "encode", lambda value: encode(fault(value)))
        return real(client)

    monkeypatch.setattr(site.Client, "call", call)
    folder = run_locally(control, tmp_path / "run", table)
    assert {line["outcome"] for line in folder.lines(VERDICTS) if line["client"] == "bern"} == {"failed"}
    assert folder.summary()["accuracy"] > 0.8


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({}, "cnn must be a pretrained encoder"),
        ({"dataset": "text", "head": "mlp"}, "under a linear head"),
        ({"dataset": "table", "model": "resnet18"}, "must be linear"),
        ({"dataset": "table", "strategy": "median"}, "strategy must be"),
        ({"dataset": "table", "participation": 0.5}, "participation"),
        ({"dataset": "table", "defense.observe-only": True}, "no observe-only"),
        ({"dataset": "table", "attack": "flood"}, "chooses batches"),
    ],
)
def test_what_cannot_run_on_sums_is_refused_before_any_data_is_read(settings, reason):
    with pytest.raises(HealSplitError, match=reason):
        check_names(load_settings({"release": "sums"}, settings))
