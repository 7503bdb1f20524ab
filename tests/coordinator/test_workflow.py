"""Extending, stopping and building on a run, and the scores that it leaves."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from healsplit_flwr import HealSplitError, open_run
from healsplit_flwr.config import Settings, load_settings
from healsplit_flwr.coordinator.plan import plan_simulation
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.models.export import description
from healsplit_flwr.models.store import load_model
from healsplit_flwr.runtime.launch import new_settings
from healsplit_flwr.simulation.runs import simulate
from tests.helpers.local import LocalGrid, run_locally
from tests.helpers.pretrained import SHOPS, shop_settings
from tests.helpers.rows import patients
from tests.release.harness import Grid, healsplit, succeed

SMALL = {"clients": 3, "rounds": 2, "samples-per-round": 96, "strategy": "fedavg", "attack": "none"}
FLAGS = "--clients 3 --samples-per-round 96 --strategy fedavg --attack none"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def plain(control, tmp_path_factory):
    return run_locally(control, tmp_path_factory.mktemp("plain"), SMALL | {"tensorboard": True})


def weights(run, name="model"):
    return load_file(Path(run) / f"{name}.safetensors")


def same(first, second):
    return all(torch.equal(first[key], second[key]) for key in first)


def test_a_stopped_run_has_a_model_and_a_finished_one_can_be_extended(plain, photos):
    assert healsplit(f"run {FLAGS} --rounds 5 --out run", Grid(stop_after=2 * 3 + 1))[0] == 130
    assert same(weights("run"), weights(plain.path))
    assert len(succeed(f"predict run {photos}/bern/red").splitlines()) == 30
    assert "has played 2 rounds" in healsplit("run --resume run --rounds 1")[0]
    longer = shutil.copytree(plain.path, "longer")
    succeed("run --resume longer --rounds 3")
    succeed("run --resume run --rounds 3")
    assert open_run(longer).summary["rounds"] == 3 and same(weights("run"), weights(longer))
    events = EventAccumulator("longer/tensorboard").Reload().Scalars("accuracy")
    assert [event.value for event in events] == pytest.approx(open_run(longer).rounds["accuracy"].tolist())


def test_rounds_raised_in_the_settings_file_are_played(plain):
    file = Path(shutil.copytree(plain.path, "run"), "settings.toml")
    file.write_text(file.read_text().replace("rounds = 2", "rounds = 3"))
    succeed("run --resume run")
    assert open_run("run").summary["rounds"] == 3


def test_the_best_round_is_kept_and_exported(control, plain):
    wrecked = {"attack": "lp", "malicious-ratio": 1.0, "attack-start": 3, "rounds": 3, "local-epochs": 1}
    folder = run_locally(control, "run", SMALL | wrecked)
    best = folder.summary()["best"]
    assert (
        best["round"] == 2 and best["accuracy"] == plain.summary()["accuracy"] > folder.summary()["accuracy"]
    )
    assert same(weights("run", "best"), weights(plain.path))
    assert same(dict(open_run("run").best_model.state_dict()), weights(plain.path))
    succeed("export run --best")
    assert same(weights(plain.path), torch.export.load("run/best.pt2").state_dict)


def test_scores_by_class_agree_with_scikit_learn(plain):
    result, data = open_run(plain.path), load_dataset(plain.settings().for_clients())
    images, labels = data.subset(data.test).batch(torch.arange(len(data.test)))
    answers = result.model(images).argmax(1)
    assert result.confusion.to_numpy().tolist() == confusion_matrix(labels, answers).tolist()
    expected = precision_recall_fscore_support(labels, answers, zero_division=0)
    for column, values in zip(("precision", "recall", "f1", "test_samples"), expected, strict=True):
        assert result.classes[column].fillna(0).tolist() == pytest.approx(values)
    assert result.sites["accuracy"].tolist() == pytest.approx(
        [float((answers == labels)[n::3].double().mean()) for n in range(3)]
    )


def test_federated_evaluation_scores_the_same_samples_as_central_even_with_suspects(control):
    chosen = SMALL | {"clients": 5, "strategy": "healsplit-drop", "attack": "dp+sp", "rounds": 1}
    central, federated = (
        run_locally(control, how, chosen | {"evaluation": how}) for how in ("central", "federated")
    )
    assert federated.summary()["clients"]["attackers_caught"] == 1
    for table in ("confusion", "sites"):
        pd.testing.assert_frame_equal(*(getattr(open_run(run.path), table) for run in (central, federated)))
    assert federated.summary()["validation_accuracy"] == central.summary()["validation_accuracy"]


def test_a_new_run_keeps_the_outputs_of_the_classes_that_it_shares(control, photos):
    first = shutil.copytree(photos / "bern", "first", ignore=shutil.ignore_patterns("blue"))
    own = {"dataset": "folder", "clients": 3, "rounds": 1, "strategy": "fedavg"}
    run_locally(control, "run", own | {"data-dir": first, "cut": "block2", "image-size": 32})
    layers = [own | {"data-dir": str(photos / "bern"), "start-from": "run"}]
    plan, stored = plan_simulation(new_settings(*layers)), weights("run")
    assert plan.task.classes == ("blue", "green", "red", "yellow") and plan.task.size == 32
    assert same(plan.halves.client.state_dict(prefix="client."), stored)
    assert torch.equal(plan.halves.server.head[3].weight[1:], stored["server.head.3.weight"])
    with pytest.raises(HealSplitError, match=r"differs from this run's.*cut = 'block2'"):
        plan_simulation(new_settings(*[*layers, {"cut": "block1"}]))


def test_a_run_that_starts_from_another_is_not_tested_on_what_that_one_learned(control):
    patients(200).assign(person=range(200)).to_csv("rows.csv", index=False)
    own = {"dataset": "table", "data-dir": "rows.csv", "clients": 2, "rounds": 1, "strategy": "fedavg"}
    first = run_locally(control, "run", own | {"test-ratio": 0.1, "columns.id": "person"}).settings()
    tested = [plan_simulation(s).dataset.test for s in (first, new_settings(own | {"start-from": "run"}))]
    assert len(tested[0]) and tested[0].tolist() == tested[1].tolist()


def test_a_frozen_run_is_the_start_of_an_unfrozen_one(control, photos, vit):
    run_locally(control, "run", shop_settings(photos, vit, strategy="fedavg"))
    plan = plan_simulation(
        new_settings(*[shop_settings(photos, vit, unfreeze=True, **{"start-from": "run"})])
    )
    assert not plan.halves.frozen and same(weights("run"), plan.halves.server.state_dict(prefix="server."))


def test_a_model_names_its_sites_through_a_start_a_resume_and_an_export(control, photos):
    shops = {
        "dataset": "folder",
        "data-dir": str(photos),
        "partition": "site",
        "image-size": 28,
        "channels": 1,
    }
    brief = {"strategy": "fedavg", "rounds": 1, "samples-per-round": 8}
    silent = LocalGrid(tamper=lambda order, reply: None if order.client == SHOPS[0] else reply)
    run_locally(control, "first", shops | brief, silent)
    second = run_locally(control, "second", SMALL | brief | {"start-from": "first"})
    shutil.rmtree("first")
    second.extend(2)
    simulate(LocalGrid(), second, control)
    sites = sorted([*SHOPS[1:], "client-0", "client-1", "client-2"])
    halves, task = load_model(second.path / "model.safetensors")
    assert json.loads(description(halves, task, None)["healsplit.json"])["learned_from"] == sites
    assert second.summary()["learned_from"] == sites


def test_the_schedule_worked_on_paper():
    settings = Settings(rounds=4, schedule="cosine", learning_rate=2)
    assert [settings.rate_in(n) for n in (1, 2, 3, 4)] == pytest.approx([2, 1 + 0.5**0.5, 1, 1 - 0.5**0.5])


@pytest.mark.parametrize(
    "changes",
    [
        {"schedule": "cosine"},
        {"weight-decay": 0.1},
        {"augment": "RandomCrop", "augment-options.RandomCrop.padding": 2},
    ],
    ids=str,
)
def test_a_training_setting_moves_both_halves_and_repeats(control, plain, changes):
    first, second = (weights(run_locally(control, out, SMALL | changes).path) for out in "ab")
    assert same(first, second)
    for key in ("client.bottleneck.weight", "server.head.3.weight"):
        assert not torch.equal(first[key], weights(plain.path)[key])


def test_own_data_is_attacked_only_on_request(photos):
    assert [load_settings({"dataset": name}).attack for name in ("mnist", "folder", "manifest")] == [
        "dp+sp",
        "none",
        "none",
    ]
    own = shop_settings(photos, "cnn")
    assert plan_simulation(load_settings(own)).headline.endswith("5 clients, no attack.")
    plan = plan_simulation(load_settings(own, {"attack": "lp"}))
    assert (
        "1 of 5 clients attack with lp (lp: label poisoning)" in plan.headline
        and list(plan.population.shards) == SHOPS
    )
