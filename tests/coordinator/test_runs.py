"""Whole runs against a real main server."""

import runpy
from pathlib import Path

import pytest

from healsplit_flwr.attacks.registry import ATTACKS
from healsplit_flwr.config import Settings
from healsplit_flwr.runs.checkpoints import Checkpoints
from healsplit_flwr.strategy import HealSplit
from healsplit_flwr.transport.control import Control
from tests.helpers.local import LocalGrid, run_locally

SMALL = {"clients": 5, "rounds": 2, "samples-per-round": 128, "evaluation-interval": 9}
SMALL |= {"defense.gan-steps": 10, "defense.distill-steps": 40}


def model_bytes(folder):
    return (folder.path / "model.safetensors").read_bytes()


@pytest.mark.slow
def test_healsplit_learns_under_an_attack_that_wrecks_fedavg(control, tmp_path):
    settings = SMALL | {"rounds": 4, "samples-per-round": 512}
    healed, dropped, oracle, plain = (
        run_locally(control, tmp_path / name, settings | {"strategy": name}).summary()
        for name in ("healsplit", "healsplit-drop", "oracle", "fedavg")
    )
    assert plain["accuracy"] < 0.7 and set(plain["detection"].values()) == {None}
    for summary in (healed, dropped, oracle):
        assert summary["accuracy"] > 0.9
        assert (summary["clients"]["attackers_caught"], summary["clients"]["honest_suspected"]) == (1, 0)
    assert min(healed["detection"]["precision"], healed["detection"]["recall"]) > 0.95
    assert healed["substitutes"]["generated"] >= healed["substitutes"]["trained_on"] > 1000
    assert dropped["substitutes"]["generated"] == 0


def test_the_seed_decides_the_result_and_the_order_of_clients_does_not(control, tmp_path):
    settings = SMALL | {"clients": 6, "participation": 0.8, "attack": "lp+sp+alie"}
    forward = run_locally(control, tmp_path / "a", settings)
    backward = run_locally(control, tmp_path / "b", settings, LocalGrid(order=reversed))
    other = run_locally(control, tmp_path / "c", settings | {"seed": 1})
    assert model_bytes(forward) == model_bytes(backward) != model_bytes(other)
    assert len(forward.lines("verdicts.jsonl")) == 2 * 5 and forward.summary()["substitutes"]["trained_on"]


def test_observing_reports_the_verdicts_and_trains_like_fedavg(control, tmp_path):
    observed = run_locally(control, tmp_path / "a", SMALL | {"defense.observe-only": True})
    assert model_bytes(observed) == model_bytes(
        run_locally(control, tmp_path / "b", SMALL | {"strategy": "fedavg"})
    )
    suspects = [line for line in observed.lines("verdicts.jsonl") if line["outcome"] != "kept"]
    assert len(suspects) == 2 and all(
        line["attacker"] and line["reason"] and not line["applied"] for line in suspects
    )
    assert observed.summary()["substitutes"]["trained_on"] == 0


def test_neither_the_strategy_nor_the_main_server_hears_of_the_attack(control, tmp_path, monkeypatch):
    heard, call, aggregate = [], Control._call, HealSplit.aggregate_train

    def on_call(self, method, request):
        heard.append("" if method == "Put" else str(request))
        return call(self, method, request)

    def on_replies(self, server_round, replies):
        heard.extend(" ".join(reply.content) for reply in replies)
        return aggregate(self, server_round, replies)

    monkeypatch.setattr(Control, "_call", on_call)
    monkeypatch.setattr(HealSplit, "aggregate_train", on_replies)
    assert run_locally(control, tmp_path, SMALL | {"rounds": 1}).summary()["detection"]["recall"] > 0.5
    assert "metrics arrays" in heard
    assert not [word for word in ("attack", "malicious", "poison", "truth") if word in " ".join(heard)]
    assert Settings().for_clients().seed not in (Settings().seed, Settings().for_main_server().seed)


@pytest.mark.parametrize("clients", [1, 2])
def test_fewer_than_three_clients_are_averaged(control, tmp_path, clients):
    settings = SMALL | {"clients": clients, "attack": "none", "rounds": 1}
    folder = run_locally(control, tmp_path / "a", settings)
    assert all("needs 3 clients" in line["reason"] for line in folder.lines("verdicts.jsonl"))
    plain = run_locally(control, tmp_path / "b", settings | {"strategy": "fedavg"})
    assert folder.summary()["accuracy"] == pytest.approx(plain.summary()["accuracy"], abs=0.003)


def test_a_late_attacker_counts_as_honest_until_it_starts(control, tmp_path):
    folder = run_locally(control, tmp_path, SMALL | {"attack": "wp", "attack-start": 2})
    assert [line["round"] for line in folder.lines("verdicts.jsonl") if line["attacker"]] == [2]
    clients = folder.summary()["clients"]
    assert (clients["attackers_caught"], clients["honest_suspected"]) == (1, 0)


@pytest.mark.parametrize("attack", [name for name in ATTACKS if not name.startswith("sums-")])
def test_every_attack_reaches_the_model(control, tmp_path, attack):
    settings = SMALL | {
        "rounds": 1,
        "clients": 3,
        "samples-per-round": 32,
        "strategy": "fedavg",
        "attack": attack,
    }
    attacked = run_locally(control, tmp_path / "a", settings)
    assert model_bytes(attacked) != model_bytes(
        run_locally(control, tmp_path / "b", settings | {"attack-start": 2})
    )
    assert all(line["outcome"] == "kept" for line in attacked.lines("verdicts.jsonl"))
    assert ("attack_success_rate" in attacked.summary()) == (attack == "backdoor")


def test_clients_without_samples_are_left_out(control, tmp_path):
    settings = {"partition": "dirichlet", "alpha": 0.01, "clients": 20, "rounds": 1, "attack": "none"}
    lines = run_locally(control, tmp_path, SMALL | settings).lines("verdicts.jsonl")
    assert 3 < len(lines) < 20 and all(line["samples"] for line in lines)


def test_federated_evaluation_counts_what_central_evaluation_does(control, tmp_path):
    settings = SMALL | {"attack": "none", "strategy": "fedavg"}
    central, federated = (
        run_locally(control, tmp_path / kind, settings | {"evaluation": kind}).summary()
        for kind in ("central", "federated")
    )
    assert federated["accuracy"] == pytest.approx(central["accuracy"], abs=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["resnet18", "vgg16", "resnet152"])
def test_a_round_is_healed_with_a_deep_model(control, tmp_path, model):
    settings = {"model": model, "rounds": 1, "clients": 4, "samples-per-round": 96, "attack": "sp"}
    # After three steps a deep model tells noise from digits only under some seeds. Its size always shows.
    settings["attack-scale"] = 30
    settings |= {"defense.distill-steps": 150, "defense.confidence": 0}  # The student has little to go on.
    settings["learning-rate"] = 1e-4 if model == "resnet152" else 2e-3
    folder = run_locally(control, tmp_path, SMALL | settings | {"validation-ratio": 0, "test-ratio": 0.02})
    assert [line["outcome"] for line in folder.lines("verdicts.jsonl") if line["attacker"]] == ["healed"]
    assert folder.summary()["substitutes"]["trained_on"] > 0
    assert Checkpoints(tmp_path).latest()[0]["round"] == 1


def test_the_example_on_plain_tensors(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/tensors.py"))
    outcomes = [line.split()[1] for line in capsys.readouterr().out.splitlines()[:5]]
    assert outcomes == ["kept"] * 4 + ["healed"]


@pytest.mark.parametrize(("change", "traffic"), [({"wire-bits": 16}, 0.5), ({"mixed-precision": True}, 1)])
def test_sixteen_bits_train_almost_alike(control, tmp_path, change, traffic):
    settings = SMALL | {"attack": "none", "strategy": "fedavg", "rounds": 1}
    full, half = (
        run_locally(control, tmp_path / str(number), settings | changes).lines("metrics.jsonl")[0]
        for number, changes in enumerate([{}, change])
    )
    assert half["bytes"] / full["bytes"] == pytest.approx(traffic, abs=0.002)
    assert 0 < abs(half["train_loss"] - full["train_loss"]) < 0.02


def test_an_odd_site_sends_its_multiple_and_its_contrast_reaches_the_model(control, tmp_path):
    settings = SMALL | {"attack": "none", "strategy": "fedavg", "rounds": 1, "odd-site.size": 4}
    large = run_locally(control, tmp_path / "a", settings)
    assert [line["samples"] for line in large.lines("verdicts.jsonl")] == [128, 32, 32, 32, 32]
    pale = run_locally(control, tmp_path / "b", settings | {"odd-site.contrast": 0.3})
    assert model_bytes(pale) != model_bytes(large)
