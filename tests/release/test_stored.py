"""Runs, sweeps and models that a release stored."""

import csv
import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from healsplit_flwr.config.sources import flatten, read_toml
from healsplit_flwr.reporting.folder import RunFolder
from tests.release.harness import Grid, healsplit, predictions, succeed

pytestmark = pytest.mark.usefixtures("home")

ROUNDING = 1e-4
"""The stored runs are small and smooth, so that processors differ by far less than this."""


def stored_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def assert_repeats(found, released):
    """Every value of the release's, bar those of the clock. A later release may add keys."""
    assert len(found) == len(released)
    for new, old in zip(found, released, strict=True):
        new = dict(flatten(new))
        for key, value in flatten(old):
            if key.partition(".")[0] not in ("time", "seconds", "work"):
                wanted = pytest.approx(value, abs=ROUNDING) if isinstance(value, float) else value
                assert new[key] == wanted, f"{key} in round {old.get('round')}"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("run", ["finished", "unfinished"])
def test_a_run_opens_with_the_settings_that_it_stored(run):
    folder = RunFolder.open(Path(run))
    stored = dict(flatten(read_toml(folder.path / "settings.toml")))
    read = dict(flatten(folder.settings().model_dump(mode="json")))
    assert {key: read[key] for key in stored} == stored
    assert (folder.summary() is None) == (run == "unfinished") and not folder.deployed


def test_resuming_a_finished_run_shows_its_result_and_changes_nothing():
    before, grid = contents("finished"), Grid()
    accuracy = json.loads(Path("finished/summary.json").read_text())["accuracy"]
    assert f"{accuracy:.1%}" in succeed("run --resume finished", grid)
    assert grid.turns == 0 and before.items() <= contents("finished").items()


def test_an_unfinished_run_ends_as_it_did_under_the_release():
    """It is stopped once more on the way, so that it also continues from a checkpoint of today's."""
    assert "healed" in Path("unfinished/verdicts.jsonl").read_text()
    assert healsplit("run --resume unfinished", Grid(stop_after=5 + 2))[0] == 130
    assert "Resuming after round 3" in succeed("run --resume unfinished")
    folder = RunFolder.open(Path("unfinished"))
    for log in ("verdicts.jsonl", "metrics.jsonl"):
        assert_repeats(folder.lines(log), stored_lines(f"finished/{log}"))
    assert_repeats([folder.summary()], [json.loads(Path("finished/summary.json").read_text())])
    found, released = (load_file(f"{run}/model.safetensors") for run in ("unfinished", "finished"))
    torch.testing.assert_close(found, released, rtol=0, atol=ROUNDING)


def test_a_sweep_continues_in_the_middle_of_its_last_cell(expected):
    finished = [contents(path.parent) for path in Path("sweep/cells").glob("*/summary.json")]
    grid = Grid()
    assert "4 of 4 cells are finished" in succeed("sweep grid.toml --out sweep", grid)
    assert grid.turns == 2 * 5 and len(finished) == 3
    assert all(cell.items() <= contents("sweep").items() for cell in finished)
    assert {path.name for path in Path("sweep/cells").iterdir()} == set(expected["cells"])
    for name, cell in expected["cells"].items():
        folder = RunFolder.open(Path("sweep/cells", name))
        assert_repeats(
            [*folder.lines("metrics.jsonl"), folder.summary()], [*cell["metrics"], cell["summary"]]
        )


@pytest.mark.parametrize("run", ["finished", "unfinished"])
def test_a_run_is_reported(run):
    succeed(f"report {run}")
    rows = csv.DictReader(Path(run, "report/rounds.csv").read_text().splitlines())
    losses = [line["train_loss"] for line in stored_lines(f"{run}/metrics.jsonl")]
    assert [float(row["train_loss"]) for row in rows] == pytest.approx(losses)
    assert "healsplit" in Path(run, "report/report.html").read_text()


def test_an_unfinished_sweep_is_reported(expected):
    succeed("report sweep")
    rows = csv.DictReader(Path("sweep/report/cells.csv").read_text().splitlines())
    found = {row["cell"]: float(row["accuracy"]) for row in rows if row["accuracy"]}
    cells = {
        name: cell["summary"]["accuracy"]
        for name, cell in expected["cells"].items()
        if not name.startswith("healsplit_lp")
    }
    assert found == pytest.approx(cells)
    assert "median" in Path("sweep/report/report.html").read_text()


@pytest.mark.parametrize("run", ["finished", "cnn"])
def test_a_model_predicts_what_it_did(expected, run):
    found, released = predictions(run), expected["predictions"][run]
    assert found.keys() == released.keys()
    for path, (label, confidence) in released.items():
        assert found[path] == [label, pytest.approx(confidence, abs=3e-4)]  # Four decimals are printed.
