import shutil

import pytest

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.runs.checkpoints import Checkpoints
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.simulation.runs import simulate
from tests.helpers.local import LocalGrid, run_locally

SETTINGS = {"clients": 5, "rounds": 3, "samples-per-round": 96, "evaluation-interval": 9, "attack": "lp"}
SETTINGS |= {"defense.gan-steps": 5, "defense.distill-steps": 30, "defense.confidence": 0.3}


def crash_in_round_three(order, reply):
    if (order.round, order.client) == (3, "client-2"):
        raise KeyboardInterrupt
    return reply


def interrupted(control, path, settings):
    with pytest.raises(KeyboardInterrupt):
        run_locally(control, path, settings, LocalGrid(tamper=crash_in_round_three))
    return RunFolder.open(path)


def outcome(folder):
    verdicts = [{**line, "time": None} for line in folder.lines("verdicts.jsonl")]
    losses = [(line["round"], line["train_loss"]) for line in folder.lines("metrics.jsonl")]
    return (folder.path / "model.safetensors").read_bytes(), verdicts, losses


@pytest.mark.parametrize(
    "changes",
    [
        {"strategy": "sparsefed", "aggregation": "per-half"},
        {"strategy": "feddmc"},
        {"strategy": "shieldfl"},
        {"strategy": "flwr.serverapp.strategy:FedYogi", "strategy-options.fraction-train": 1.0},
        {"strategy": "flwr.serverapp.strategy:FedAvgM", "strategy-options.server-momentum": 0.9},
    ],
    ids=lambda changes: changes["strategy"],
)
def test_a_strategys_state_survives(control, tmp_path, changes):
    folder = interrupted(control, tmp_path / "a", SETTINGS | changes)
    simulate(LocalGrid(), folder, control)
    assert outcome(folder) == outcome(run_locally(control, tmp_path / "b", SETTINGS | changes))


@pytest.fixture(scope="module")
def pair(control, tmp_path_factory):
    whole = run_locally(control, tmp_path_factory.mktemp("whole"), SETTINGS)
    assert all(line["substitutes"]["trained_on"] for line in whole.lines("metrics.jsonl"))
    return interrupted(control, tmp_path_factory.mktemp("cut"), SETTINGS), outcome(whole)


@pytest.fixture
def folder(pair, tmp_path):
    return RunFolder.open(shutil.copytree(pair[0].path, tmp_path / "moved"))


def truncate(path, size):
    path.write_bytes(path.read_bytes()[:size])


def test_log_lines_that_a_crash_cut_short_come_back_from_the_checkpoint(control, folder, pair):
    truncate(folder.path / "metrics.jsonl", -20)
    truncate(folder.path / "verdicts.jsonl", -500)
    simulate(LocalGrid(), folder, control)
    assert outcome(folder) == pair[1]


@pytest.mark.parametrize("size", [0, 10, -1])
def test_a_truncated_checkpoint_is_named_and_the_one_before_is_used(control, folder, pair, size):
    truncate(folder.path / "checkpoints/round-000002.checkpoint", size)
    state, (warning,) = Checkpoints(folder.path).latest()
    assert state["round"] == 1 and "round-000002.checkpoint" in warning
    simulate(LocalGrid(), folder, control)
    assert outcome(folder) == pair[1]


def test_a_checkpoint_of_a_newer_format_is_refused_by_name(control, folder):
    path = folder.path / "checkpoints/round-000002.checkpoint"
    path.write_bytes(path.read_bytes().replace(b'"format": 2', b'"format": 3', 1))
    with pytest.raises(HealSplitError, match=r"round-000002\.checkpoint has checkpoint format 3"):
        simulate(LocalGrid(), folder, control)
    assert len(folder.lines("metrics.jsonl")) == 2


def test_a_run_whose_checkpoints_are_all_damaged_is_not_silently_restarted(control, folder):
    simulate(LocalGrid(), folder, control)
    for path in (folder.path / "checkpoints").iterdir():
        truncate(path, 100)
    with pytest.raises(HealSplitError, match=r"round-000003.*round-000002.*To start the run again"):
        simulate(LocalGrid(), folder, control)
    assert len(folder.lines("metrics.jsonl")) == 3
