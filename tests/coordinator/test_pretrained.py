"""Whole runs on a tiny pretrained model, against a real main server."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from healsplit_flwr import HealSplitError, open_run
from healsplit_flwr.config import load_settings
from healsplit_flwr.coordinator.plan import plan_simulation
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.readers.images import read_image
from healsplit_flwr.runs.checkpoints import Checkpoints
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.simulation.runs import simulate
from tests.helpers.local import LocalGrid, run_locally
from tests.helpers.pretrained import MEAN, shop_settings, tiny_vit
from tests.release.harness import succeed

DIRTY = {"attack": "lp", "malicious-ratio": 1.0, "poison-ratio": 0.3}
OWN = """
from torch import nn

def halves(size, classes):
    client = nn.Sequential(nn.Flatten(), nn.Linear(3 * size**2, 16))
    return client.requires_grad_(False), nn.Linear(16, classes)
"""


def model_bytes(folder):
    return (folder.path / "model.safetensors").read_bytes()


@pytest.fixture(scope="module")
def dirty(control, photos, vit, tmp_path_factory):
    return run_locally(control, tmp_path_factory.mktemp("dirty"), shop_settings(photos, vit, **DIRTY))


def test_samples_cross_once_and_frozen_weights_are_in_no_checkpoint(dirty):
    first, *later = (line["bytes"] for line in dirty.lines("metrics.jsonl"))
    samples = dirty.lines("metrics.jsonl")[0]["samples"]
    assert first > samples * 64 * 4 and max(later) < 5 * 60
    stored = [*Checkpoints(dirty.path).latest()[0]["weights"], *load_file(dirty.path / "model.safetensors")]
    assert all(key.startswith("server.head.") for key in stored)


def test_held_labels_are_healed_at_every_site(dirty):
    last = [line for line in dirty.lines("verdicts.jsonl") if line["round"] == 3]
    assert len(last) == 5 and all(line["relabeled_poisoned"] >= 0.9 * line["poisoned"] > 0 for line in last)
    assert all(line["relabeled"] <= line["poisoned"] + 1 for line in last)
    assert dirty.summary()["accuracy"] > 0.95


def test_an_extended_run_equals_a_long_one_and_sends_its_samples_again(control, photos, vit, dirty, tmp_path):
    folder = run_locally(control, tmp_path, shop_settings(photos, vit, rounds=2, **DIRTY))
    folder.extend(3)
    simulate(LocalGrid(), folder, control)
    sent = [line["bytes"] for line in folder.lines("metrics.jsonl")]
    assert model_bytes(folder) == model_bytes(dirty) and sent[2] > 0.99 * sent[0]


def test_a_main_server_that_forgot_the_run_asks_for_the_samples_again(control, photos, vit, dirty, tmp_path):
    pending = [(2, "chur")]

    def forget(order, reply):
        if (order.round, order.client) in pending:
            pending.clear()
            control.end_run()
        return reply

    folder = run_locally(control, tmp_path, shop_settings(photos, vit, **DIRTY), LocalGrid(tamper=forget))
    assert not pending and model_bytes(folder) == model_bytes(dirty)


def test_a_site_that_changes_its_samples_is_judged_afresh(control, photos, vit, tmp_path):
    late = {"attack": "lp", "attack-start": 3}
    folder = run_locally(control, tmp_path, shop_settings(photos, vit, **late))
    (attacker,) = folder.summary()["clients"]["attackers"]
    outcomes = [line["outcome"] for line in folder.lines("verdicts.jsonl") if line["client"] == attacker]
    assert outcomes == ["kept", "kept", "healed"]
    sent = [line["bytes"] for line in folder.lines("metrics.jsonl")]
    assert sent[1] < sent[2] < sent[0] / 4


def test_the_main_server_keeps_nothing_after_the_run(control, photos, vit, tmp_path):
    run_locally(control, tmp_path, shop_settings(photos, vit, rounds=1))
    with pytest.raises(HealSplitError, match="no run has been started"):
        control.get("server-half")


@pytest.mark.parametrize(
    "changes", [{"cut": "block2"}, {"unfreeze": True}, {"unfreeze": True, "cut": "block1"}]
)
def test_the_defense_works_at_each_cut(control, photos, vit, tmp_path, changes):
    folder = run_locally(control, tmp_path, shop_settings(photos, vit, attack="lp", **changes))
    summary = folder.summary()
    assert summary["clients"]["attackers_caught"] == 1 and summary["accuracy"] > 0.95
    result = open_run(folder.path)
    image = kind_of(result.task).preparation()(read_image(photos / "bern/red/photo-red-00.png", result.task))
    assert result.task.classes[result.model(image[None]).argmax()] == "red"


@pytest.mark.parametrize(
    "changes",
    [
        {"strategy": "fltrust", "root-samples": 20},
        {"strategy": "linear"},
        {"strategy": "median", "aggregation": "per-half"},
        {"strategy": "flwr.serverapp.strategy:FedAvgM"},
        {"defense.trust": "root", "root-samples": 40, "attack": "lp", "malicious-ratio": 0.6},
        {"evaluation": "federated", "attack": "flood+sp", "samples-per-round": 64},
    ],
    ids=str,
)
def test_every_kind_of_strategy_trains_a_frozen_model(control, photos, vit, tmp_path, changes):
    assert run_locally(control, tmp_path, shop_settings(photos, vit, **changes)).summary()["accuracy"] > 0.9


def test_export_and_predict_need_neither_the_hub_nor_the_models_folder(control, photos, tmp_path):
    model = tiny_vit(tmp_path / "model", seed=2)
    run = run_locally(control, tmp_path / "run", shop_settings(photos, model, rounds=2)).path
    shutil.rmtree(model)
    photo = photos / "bern/red/photo-red-00.png"
    _, label, confidence = succeed(f"predict {run} {photo}").split()
    succeed(f"export {run}")
    extra = {"healsplit.json": ""}
    exported = torch.export.load(run / "model.pt2", extra_files=extra).module()
    chances = exported(read_image(photo, open_run(run).task)[None]).softmax(1)
    assert label == "red" and float(chances.max().detach()) == pytest.approx(float(confidence), abs=1e-3)
    assert json.loads(extra["healsplit.json"])["mean"] == MEAN
    assert "Resuming after round 2" in succeed(f"run --resume {run} --rounds 3")


def test_a_users_own_frozen_half_is_sent_once_and_stored(control, photos, tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    folder = run_locally(
        control,
        tmp_path / "run",
        shop_settings(photos, f"{tmp_path}/own.py:halves", **{"learning-rate": 0.05}),
    )
    assert folder.summary()["accuracy"] > 0.9 and folder.lines("metrics.jsonl")[1]["bytes"] < 300
    stored = load_file(folder.path / "backbone/model.safetensors")
    assert torch.equal(open_run(folder.path).model.client[1].weight, stored["1.weight"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"attack": "wp"}, "never sent"),
        ({"augment": "RandomHorizontalFlip"}, "Set unfreeze"),
        ({"strategy": "linear", "cut": "block2"}, "whole and frozen"),
    ],
)
def test_what_a_frozen_half_would_ignore_is_refused(control, photos, vit, tmp_path, changes, message):
    with pytest.raises(HealSplitError, match=message):
        run_locally(control, tmp_path, shop_settings(photos, vit, **changes))
    assert not RunFolder.open(tmp_path).lines("metrics.jsonl")


@pytest.mark.parametrize("verified", [False, True])
def test_a_root_from_a_users_unverified_labels_is_announced(photos, vit, verified):
    root = {"defense.trust": "root", "root-samples": 40, "root-dir": str(photos / "bern") * verified}
    warnings = plan_simulation(load_settings(shop_settings(photos, vit, **root))).warnings
    assert any("nobody has verified" in text for text in warnings) != verified


def test_check_lists_the_cuts(photos, vit):
    output = succeed(f"check --dataset folder --data-dir {photos} --partition site --model {vit}")
    rows = [line.split() for line in output.splitlines()]
    assert ["block2", "17", "x", "32", "2,176"] in rows and ["features", "64", "256"] in rows
    assert "sent once" in output
