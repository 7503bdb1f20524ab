"""A run whose data changes says so, and is never scored on a sample that it has trained on."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from healsplit_flwr import HealSplitError, open_run
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.simulation.runs import simulate
from tests.helpers.local import LocalGrid, run_locally
from tests.release.harness import healsplit

ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 8)).round(3)).add_prefix("x")
ROWS["label"] = np.random.default_rng(1).choice(["a", "b"], 200)
SETTINGS = {"dataset": "table", "clients": 2, "rounds": 1, "strategy": "fedavg"}


@pytest.fixture
def begin(control, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(out="run", grid=None, **changes):
        write(ROWS)
        settings = SETTINGS | {"data-dir": str(tmp_path / "data.csv")} | changes
        return run_locally(control, tmp_path / out, settings, grid)

    return call


def write(frame):
    frame.to_csv("data.csv", index=False)


def resume(control, frame, rounds=2):
    write(frame)
    (folder := RunFolder.open(Path("run"))).extend(rounds)
    return simulate(LocalGrid(), folder, control)


def count_tested(run="run"):
    return open_run(run).confusion.to_numpy().sum()


def test_after_sorting_a_run_ends_as_if_nothing_had_happened(begin, control):
    begin("whole", rounds=2)
    begin()
    assert resume(control, ROWS.sort_values("x0"))["changed_data"] == {"here": True, "sites": []}
    assert Path("run/model.safetensors").read_bytes() == Path("whole/model.safetensors").read_bytes()
    assert open_run("run").confusion.equals(open_run("whole").confusion)


@pytest.mark.parametrize("evaluation", ["central", "federated"])
def test_edited_copies_of_trained_rows_are_not_scored(begin, control, evaluation):
    begin(evaluation=evaluation)
    before = count_tested()
    resume(control, pd.concat([ROWS.assign(x0=ROWS["x0"] + 0.001), ROWS]))
    assert count_tested() == before


def test_a_test_row_that_was_trained_on_for_a_while_is_never_scored_again(begin, control):
    begin()
    before = count_tested()
    resume(control, pd.concat([ROWS, ROWS[:60]]))
    during = count_tested()
    resume(control, ROWS, 3)
    assert count_tested() <= during < before + 5 and count_tested() < before


@pytest.mark.parametrize(
    ("changes", "changed"),
    [({}, ROWS.round(2)), ({"split-by": "position"}, ROWS.sort_values("x0"))],
    ids=["rounded", "sorted"],
)
def test_a_run_that_has_lost_its_test_set_is_refused_and_left_whole(begin, changes, changed):
    begin(**changes)
    stored = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    write(changed)
    error, _ = healsplit("run --resume run --rounds 2")
    assert "The data has changed" in error
    assert all(path.read_bytes() == content for path, content in stored.items())


def test_unchanged_data_draws_no_remark_though_it_was_saved_again(begin, control):
    begin()
    shutil.move("data.csv", "old.csv")
    assert "changed_data" not in resume(control, ROWS.iloc[:, ::-1])


def test_a_simulation_stops_if_its_data_changes_under_way(begin):
    def edit(order, reply):
        write(ROWS[1:])
        return reply

    with pytest.raises(HealSplitError, match="changed while the run was under way"):
        begin(grid=LocalGrid(tamper=edit), rounds=2)
