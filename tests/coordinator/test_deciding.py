"""From a run on a rare outcome to its scores, a threshold and predictions."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from healsplit_flwr import HealSplitError, open_run
from healsplit_flwr.config import load_settings
from healsplit_flwr.coordinator.plan import plan_simulation
from healsplit_flwr.models.store import read_model
from healsplit_flwr.report.terminal import show_summary
from healsplit_flwr.report.writing import write_report
from healsplit_flwr.runs.folder import RunFolder
from tests.helpers.local import run_locally
from tests.release.harness import healsplit, succeed

SETTINGS = {"dataset": "table", "partition": "site", "rounds": 2, "strategy": "fedavg", "model": "mlp"}


@pytest.fixture(scope="module")
def rows():
    """One in ten is ill, which is the first class. Each site's test samples are its own."""
    rng, number = np.random.default_rng(0), np.arange(1500)
    ill = rng.random(1500) < 0.1
    return pd.DataFrame(
        {
            "site": np.array(["a", "b", "c"])[number % 3],
            "split": np.array(["train", "train", "train", "validation", "test"])[number % 5],
            "marker": rng.normal(0.8 * ill, 1).round(3),
            "label": np.where(ill, "ill", "well"),
        }
    )


@pytest.fixture(scope="module")
def runs(control, rows, tmp_path_factory):
    home = tmp_path_factory.mktemp("rare")
    rows.to_csv(home / "rows.csv", index=False)
    settings = SETTINGS | {"data-dir": str(home / "rows.csv")}
    return {
        how: run_locally(control, home / how, settings | {"evaluation": how}).path
        for how in ("central", "federated")
    }


@pytest.fixture
def run(runs, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    return open_run(shutil.copytree(runs[getattr(request, "param", "central")], "run"))


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr("healsplit_flwr.report.writing.write_report", lambda path: None)


both_ways = pytest.mark.parametrize("run", ["central", "federated"], indirect=True)


def predicted(run, rows, split):
    held = rows[rows["split"] == split]
    return run.predict(held[["marker"]], probabilities=True).assign(
        ill=held["label"] == "ill", site=held["site"]
    )


def rates(table):
    said = table["label"] == "ill"
    return {
        "sensitivity": metrics.recall_score(table["ill"], said),
        "specificity": metrics.recall_score(~table["ill"], ~said),
        "precision": metrics.precision_score(table["ill"], said),
    }


@both_ways
def test_the_scores_are_scikit_learns_of_what_predict_gives(run, rows):
    test = predicted(run, rows, "test")
    oracles = {
        "auc": metrics.roc_auc_score,
        "average_precision": metrics.average_precision_score,
        "log_loss": metrics.log_loss,
    }
    assert run.summary["positive_class"] == "ill"
    for name, oracle in oracles.items():
        low, high = run.summary["intervals"][name]
        assert low < run.summary[name] < high
        assert run.summary[name] == pytest.approx(oracle(test["ill"], test["probability_ill"]), abs=1e-6)
        for site, own in test.groupby("site"):
            assert run.sites[name][site] == pytest.approx(
                oracle(own["ill"], own["probability_ill"]), abs=1e-6
            )
    validation = predicted(run, rows, "validation")
    loss = metrics.log_loss(validation["ill"], validation["probability_ill"])
    assert run.summary["validation_log_loss"] == pytest.approx(loss, abs=1e-6)


def test_the_coordinator_of_a_federated_run_holds_no_step_of_few_samples(runs):
    for how, coarse in (("central", False), ("federated", True)):
        points = RunFolder(runs[how]).read_json("scores.json")["thresholds"]
        steps = np.diff(np.sum([points["validation"], points["test"]], axis=1))
        assert (steps[steps > 0].min() >= 10) == coarse


@both_ways
@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize(("goal", "least"), [("sensitivity", 0.8), ("precision", 0.15)])
def test_predict_does_what_the_threshold_promises(run, rows, goal, least):
    chosen = run.choose_threshold(**{goal: least})
    assert chosen["positive_class"] == "ill" and chosen["validation"][goal] >= least
    for split in ("validation", "test"):
        assert rates(predicted(run, rows, split)) == pytest.approx(chosen[split])


def test_the_terminal_and_the_page_lead_with_the_auc_and_warn_until_there_is_a_threshold(run, capsys):
    show_summary(RunFolder(run.folder))
    printed, warned = capsys.readouterr()
    assert printed.index("AUC") < printed.index("Accuracy") and "never predicts 'ill'" in warned
    assert "never predicts" in write_report(run.folder).read_text()
    assert "On test data: sensitivity" in succeed("threshold run --sensitivity 0.8")
    show_summary(RunFolder(run.folder))
    assert "never predicts" not in capsys.readouterr().err
    page = (run.folder / "report/report.html").read_text()
    order = [
        page.index(text) for text in ("AUC", "Accuracy", "At the threshold", "ROC", "Verdicts", "Learning")
    ]
    assert order == sorted(order) and "never predicts" not in page


@pytest.mark.slow
def test_each_model_has_its_own_threshold_also_after_more_rounds(run, rows):
    def stored(name):
        return read_model(Path(f"run/{name}.safetensors"))[0].threshold

    rows[rows["split"] == "validation"].to_csv("held.csv", index=False)
    ill = rows["label"][rows["split"] == "validation"].to_numpy() == "ill"
    succeed("threshold run --sensitivity 0.8")
    before = stored("model")
    succeed("run --resume run --rounds 3")
    assert stored("model") != before
    for name, flag in (("model", ""), ("best", "--best")):
        table = pd.read_csv(io.StringIO(succeed(f"predict run held.csv --probabilities {flag}")), sep="\t")
        said = table["label"] == "ill"
        assert (
            said.equals(table["probability_ill"] >= stored(name).probability)
            and 0.8 <= said[ill].mean() < 0.9
        )
        assert np.allclose(table["probability_ill"] + table["probability_well"], 1)
    succeed("threshold run --remove")
    assert stored("model") is stored("best") is open_run("run").threshold is None


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("", "either a sensitivity or a precision"),
        ("--sensitivity 0.9 --precision 0.5", "either a sensitivity or a precision"),
        ("--sensitivity 90", "at most 1"),
        ("--sensitivity nan", "at most 1"),
        ("--sensitivity 0.9 --positive-class sick", "sick"),
        ("--sensitivity 0.9 --remove", "no other option"),
    ],
)
@pytest.mark.usefixtures("undrawn")
def test_a_bad_wish_is_refused_and_the_threshold_stays(run, flags, error):
    before = run.choose_threshold(sensitivity=0.5), Path("run/model.safetensors").read_bytes()
    assert error in healsplit(f"threshold run {flags}")[0]
    assert (run.threshold, Path("run/model.safetensors").read_bytes()) == before


def test_a_positive_class_that_does_not_exist_is_refused_before_training(runs):
    settings = SETTINGS | {"data-dir": str(runs["central"].parent / "rows.csv"), "positive-class": "sick"}
    with pytest.raises(HealSplitError, match="sick"):
        plan_simulation(load_settings(settings))
