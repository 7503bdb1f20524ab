import shutil
import socket

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from healsplit_flwr import HealSplitError, open_run
from healsplit_flwr.comparing import rivals
from healsplit_flwr.comparing.comparison import compare
from healsplit_flwr.comparing.holdings import of_site
from healsplit_flwr.comparing.rivals import Rival, strongest
from healsplit_flwr.config import ModelSettings, load_settings
from healsplit_flwr.coordinator.model import prepare_model
from healsplit_flwr.models.store import save_model
from healsplit_flwr.runs.decisions import gain
from healsplit_flwr.runs.folder import RunFolder
from tests.helpers.hosts_main_server import SITES
from tests.helpers.local import run_locally
from tests.helpers.rows import patients
from tests.helpers.sums import TABLE, run_on_sums  # noqa: F401
from tests.release.harness import succeed


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(rivals, "_FOLDS", 2)
    monkeypatch.setattr(rivals, "_CAUTIOUS", {"max_iter": 5})


def test_the_odd_site_is_better_off_alone_and_the_tiny_one_gains(control, tmp_path):
    """At one site the marker means the opposite. Another has only ever trained on the well."""
    rng, site = np.random.default_rng(0), np.repeat(["large", "odd", "tiny", "untested"], [600, 120, 64, 4])
    ill, split = rng.random(len(site)) < 0.5, np.where(np.arange(len(site)) % 3, "train", "test")
    split[site == "tiny"], split[site == "untested"] = ["train"] * 4 + ["test"] * 60, "train"
    ill &= (split == "test") | (site != "tiny")
    rows = pd.DataFrame({"site": site, "split": split, "ward": rng.choice(["x", "y", ""], len(site))})
    rows["marker"] = rng.normal(2 * (ill ^ (site == "odd")), 1).round(3)
    rows.assign(label=ill.astype(int)).to_csv(tmp_path / "rows.csv", index=False)
    settings = {"dataset": "table", "data-dir": str(tmp_path / "rows.csv"), "partition": "site", "rounds": 2}
    run = open_run(run_locally(control, tmp_path / "run", settings | {"strategy": "fedavg"}).path)

    table, chances = (
        run.compare(),
        run.predict(tmp_path / "rows.csv", probabilities=True).iloc[:, -1].to_numpy(),
    )
    for name in ("large", "odd", "tiny"):
        own = (site == name) & (split == "test")
        assert table.joint_auc[name] == pytest.approx(roc_auc_score(ill[own], chances[own]), abs=1e-3)
        assert table.joint_log_loss[name] == pytest.approx(log_loss(ill[own], chances[own]), abs=1e-3)
    assert table.gain_high["odd"] < 0 < table.gain_low["tiny"] and table.test["untested"] == 0
    assert table.gain[:3].tolist() == pytest.approx((table.joint_auc - table.alone_auc)[:3].tolist())
    assert table.pooled_logistic_auc["large"] > 0.85 and table.pooled_boosting_auc["large"] > 0.8
    assert table.attrs["overall"]["joint_auc"] == pytest.approx(run.summary["auc"])


@pytest.mark.slow
def test_a_deployed_site_gets_its_row_from_three_files_and_sends_nothing(run, sites, tmp_path, monkeypatch):
    folder = run(**TABLE)
    with pytest.raises(HealSplitError, match="--site"):
        open_run(folder.path).compare()
    (copy := tmp_path / "copy").mkdir()
    for name in ("model.safetensors", "settings.toml", "run.json"):
        shutil.copy(folder.path / name, copy)
    logged, seen = sites.log(SITES[1]), len(sites.seen)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it connects"))
    printed = succeed(f"compare {copy} --site {sites.file(SITES[1])}")
    alone, joint = map(float, next(x for x in printed.splitlines() if x.startswith(SITES[1])).split()[1:3])
    assert alone > 0.9 and joint > 0.9
    assert SITES[0] not in printed and "Pooled" not in printed
    assert (sites.log(SITES[1]), len(sites.seen)) == (logged, seen)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "alone"), [("vit", "logistic regression"), ("cnn", "network")])
def test_images_are_compared_by_accuracy(model, alone, control, photos, vit, tmp_path):
    settings = {
        "dataset": "folder",
        "data-dir": str(photos / "basel"),
        "clients": 2,
        "rounds": 1,
        "strategy": "fedavg",
    }
    settings |= {"model": str(vit)} if model == "vit" else {"image-size": 28}
    run = open_run(run_locally(control, tmp_path / "run", settings).path)
    table = run.compare()
    assert set(table.alone_model) == {alone} and ("pooled_logistic_accuracy" in table) == (model == "vit")
    assert np.average(table.joint_accuracy, weights=table.test) == pytest.approx(run.summary["accuracy"])


def test_a_site_runs_no_code_that_a_handed_out_model_names(tmp_path):
    (tmp_path / "theirs.py").write_text(f"open({str(tmp_path / 'marker')!r}, 'w').close()")
    (tmp_path / "site.toml").write_text('name = "a"\nmain-server = "h:1"')
    settings = load_settings({"out": str(tmp_path / "run")})
    folder, start = RunFolder.create(settings, deployed=True), prepare_model(settings)
    named = ModelSettings(model=f"{tmp_path}/theirs.py:halves")
    save_model(folder.path / "model.safetensors", start.halves, named, start.task)
    with pytest.raises(HealSplitError, match=r"refuses to run the code .* allow\.models"):
        compare(folder.path, site_file=tmp_path / "site.toml")
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("release", ["smashed-data", "sums"])
def test_a_site_is_tested_on_the_runs_held_out_rows_and_learns_from_none_of_them(tmp_path, release):
    rows = patients(205).drop(columns="site")
    rows.assign(label=rows["label"].mask(rows.index < 5)).to_csv(tmp_path / "rows.csv", index=False)
    lines = 'name = "a"', 'main-server = "h:1"', 'data-dir = "rows.csv"', 'allow.columns = ["dose"]'
    swapped = rows["label"][5:45].map(
        dict(zip(classes := rows["label"].unique(), np.roll(classes, 1), strict=True))
    )
    marks = {"sample": swapped.index + 2, "issue": "label", "suggested_label": swapped, "accept": "x"}
    pd.DataFrame(marks).to_csv(tmp_path / "marks.csv", index=False)
    (file := tmp_path / "site.toml").write_text("\n".join([*lines, 'corrections = "marks.csv"']))
    chosen = {"dataset": "table", "data-dir": str(tmp_path / "rows.csv"), "clients": 1}
    chosen["skip-unreadable"] = True
    task = prepare_model(load_settings(chosen)).task
    folder = RunFolder.create(
        load_settings(chosen, {"release": release, "out": str(tmp_path / "run")}), deployed=True
    )
    held = of_site(folder, task, file)
    share = held.sites["a"]
    assert list(held.shared.dataset.unarranged.columns) == ["dose"] and len(share.test)
    assert sorted([*share.train, *share.validation, *share.test]) == list(range(200))
    tested = held.shared.indices[share.test]
    assert [*map(held.dataset.name, share.test)] == [*map(held.shared.dataset.name, tested)]
    assert (held.dataset.labels[share.test] == held.shared.labels[share.test]).all()
    assert sorted(tested) == sorted(held.shared.dataset.test)


def test_a_rival_that_learns_by_heart_is_not_the_strongest():
    labels = np.arange(100) % 2

    def by_heart(known, asked):
        return np.eye(2)[np.where(np.isin(asked, known), labels[asked], 0)]

    modest = Rival("modest", lambda known, asked: np.full((len(asked), 2), 0.5))
    broken = Rival("broken", lambda known, asked: np.full((len(asked), 2), np.nan))
    assert strongest([broken, Rival("by heart", by_heart), modest], np.arange(100), labels) is modest


@pytest.mark.parametrize("classes", [2, 3])
def test_the_gain_has_the_interval_of_a_paired_bootstrap(classes):
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=300)
    shared = np.eye(classes)[labels] + rng.normal(size=(300, classes))
    one, other = (np.exp(shared + rng.normal(size=shared.shape) * noise) for noise in (0.2, 0.7))
    one, other = (each / each.sum(1, keepdims=True) for each in (one, other))

    def score(chances, rows):
        if classes == 2:
            positive = labels[rows] == 1
            return (np.sign(chances[rows[positive], 1:] - chances[rows[~positive], 1]).mean() + 1) / 2
        return (chances[rows].argmax(1) == labels[rows]).mean()

    leads = [score(one, rows) - score(other, rows) for rows in rng.integers(300, size=(500, 300))]
    found, every = gain(one, other, labels, np.arange(300)), np.arange(300)
    assert found.value == pytest.approx(score(one, every) - score(other, every))
    assert found.high - found.low == pytest.approx(2 * 1.96 * np.std(leads), rel=0.1)
