import csv
import io
import json
import re

import numpy as np
import pandas as pd
import pytest

from healsplit_flwr.config import load_settings
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.report.tables import as_csv, as_latex, as_markdown
from healsplit_flwr.report.writing import write_report
from healsplit_flwr.runs.scores import summarize
from healsplit_flwr.runs.sweep import Cell, SweepFolder
from healsplit_flwr.simulation.benchmark.rounds import PARTS, mean_round
from tests.helpers.local import run_locally

HOSTILE = "=<script>$a_1$|&%</script>"


@pytest.fixture(scope="module")
def run(control, tmp_path_factory):
    settings = {"clients": 5, "rounds": 2, "samples-per-round": 160, "attack": "lp"}
    settings |= {"defense.gan-steps": 5, "defense.distill-steps": 40, "defense.measure-variance": True}
    return run_locally(control, tmp_path_factory.mktemp("run"), settings)


def test_a_runs_page_stands_alone_and_keeps_names_as_text(run):
    log = run.path / "verdicts.jsonl"
    log.write_text(log.read_text().replace(run.summary()["clients"]["attackers"][0], HOSTILE))
    page = write_report(run.path).read_text()
    figures = {path.stem for path in (run.path / "report").glob("*.pdf")}
    assert figures == {
        "accuracy",
        "roc",
        "precision-recall",
        "reliability",
        "confusion",
        "loss",
        "verdicts",
        "tas",
        "smashed",
        "classes",
        "teachers",
        "variance",
    }
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"] * len(figures)
    assert "<script>" not in page and "&lt;script&gt;$a_1$" in page
    assert f"{run.summary()['accuracy']:.1%}" in page


def test_the_counts_by_class_add_up_to_the_audit_log(run):
    last, audit = run.lines("metrics.jsonl")[-1], run.lines("verdicts.jsonl")[-5:]
    for key, counts in last["by_class"].items():
        parts = {key, key.replace("flagged", "relabeled")}
        assert sum(counts) == sum(line[part] for line in audit for part in parts) > 0
    assert last["variance"]["after"] < last["variance"]["before"]
    snapshot = run.read_json("snapshot.json")
    assert np.sum(list(snapshot["tas"].values())) == 5 * 160
    assert len(snapshot["points"]["substituted"]) == last["substitutes"]["accepted"]


def test_the_parts_of_a_round_add_up(run):
    mean = mean_round(run)
    assert sum(mean[part] for part in PARTS) == pytest.approx(mean["round"])
    # The wire is a difference of two clocks, which a busy machine can turn negative.
    assert all(mean[part] > 0 for part in PARTS if part != "wire")
    assert mean["bytes"] == 5 * 160 * (2 * 4 * 3 * 14 * 14 + 8)


def finish(folder, accuracy):
    summary = summarize(
        [{"round": 1, "accuracy": accuracy}],
        [{"outcome": "kept", "samples": 1, "relabeled": 0}],
        inspects_samples=False,
    )
    (folder.path / "summary.json").write_text(json.dumps(summary))


def test_a_sweeps_tables_worked_on_paper(tmp_path):
    scores = {
        ("fedavg", 0.2): [0.5, 0.7],
        ("fedavg", 0.4): [0.3],
        ("median", 0.2): [0.9, 0.9],
        ("median", 0.4): [0.2],
    }
    cells = [
        (Cell(load_settings({"strategy": strategy, "malicious-ratio": share, "seed": seed})), accuracy)
        for (strategy, share), values in scores.items()
        for seed, accuracy in enumerate(values)
    ]
    failed = Cell(load_settings({"strategy": "krum"}))
    sweep = SweepFolder.prepare(tmp_path / "sweep", [*(cell for cell, _ in cells), failed])
    with pytest.raises(HealSplitError, match="nothing to report"):
        write_report(sweep.path)
    sweep.cell(failed.name).error_file.write_text("out of luck\n")
    for cell, accuracy in cells:
        finish(sweep.cell(cell.name), accuracy)

    assert "out of luck" in write_report(sweep.path).read_text()
    assert pd.read_csv(sweep.path / "report/accuracy.csv").to_numpy().tolist() == [
        ["dp+sp", "60.00 ± 14.14 (2)", "90.00 ± 0.00 (2)"],
        ["dp+sp, malicious-ratio=0.4", "30.00 (1)", "20.00 (1)"],
    ]
    worst = pd.read_csv(sweep.path / "report/worst-case.csv", index_col="strategy")
    assert worst["lowest accuracy"].to_dict() == {"median": 20, "fedavg": 30}
    assert worst["widest gap to the best"].to_dict() == {"median": 10, "fedavg": 30}


def test_a_sweep_counts_a_measured_run_once_and_names_every_swept_value(tmp_path):
    points = [{"q": 0.1}, {"q": 0.1, "defense.measure-variance": True}, {"q": 0.1, "seed": 1}, {"q": 0.3}]
    cells = [Cell(load_settings(point)) for point in points]
    sweep = SweepFolder.prepare(tmp_path / "sweep", cells)
    for cell, accuracy in zip(cells, [0.5, 0.5, 0.7, 0.2], strict=True):
        finish(sweep.cell(cell.name), accuracy)
    assert "q 0.1" in write_report(sweep.path).read_text()
    assert pd.read_csv(sweep.path / "report/accuracy.csv").to_numpy().tolist() == [
        ["dp+sp", "60.00 ± 14.14 (2)"],
        ["dp+sp, q=0.3", "20.00 (1)"],
    ]


def test_names_stay_text_in_every_table():
    table = pd.DataFrame({"name": [HOSTILE], "value": ["-1.5"]})
    assert list(csv.reader(io.StringIO(as_csv(table))))[1] == ["'" + HOSTILE, "-1.5"]
    assert r"| =\<script\>\$a\_1\$\|\&%\</script\> | -1.5 |" in as_markdown(table)
    assert r"\$a\_1\$\textbar{}\&\%" in as_latex(table)
