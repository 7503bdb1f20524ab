"""Real sites, by their own files, against a main server with TLS. Every message is read on its way."""

import base64
import hashlib
import shutil

import pytest
from PIL import Image

from healsplit_flwr import open_run
from healsplit_flwr.coordinator.plan import plan_deployment
from healsplit_flwr.coordinator.runner import Runner
from healsplit_flwr.data.loading import forget_datasets
from healsplit_flwr.report.cautions import cautions
from healsplit_flwr.runs.folder import RunFolder
from tests.helpers.hosts_main_server import SITES
from tests.helpers.pretrained import tiny_vit
from tests.helpers.sites import deploy


@pytest.mark.parametrize("frozen", [True, False])
def test_no_file_name_leaves_a_site_and_no_site_fetches_anothers_findings(
    sites, messy, vit, tmp_path, frozen
):
    for name in SITES:
        sites.set(name, data_dir=messy[0] / name, model_dir=vit)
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
    model = tiny_vit(tmp_path / "model", seed=3)
    for name in ("basel", "bern"):
        sites.set(name, allow={"models": [str(model)]})
    deploy(sites, tmp_path / "run", model=str(model), rounds=1)
    lines = {line["client"]: line for line in RunFolder.open(tmp_path / "run").lines("verdicts.jsonl")}
    assert "are not the run's" in lines["chur"]["reason"] and lines["basel"]["outcome"] == "kept"
