"""`run` and `open_run`, with a grid in this process in place of Flower."""

import importlib
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.serverapp.strategy import FedProx

from healsplit_flwr import HealSplitError, open_run, run
from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.config.keywords import plain_settings
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.runtime import launch as launching
from healsplit_flwr.simulation.runs import simulate
from healsplit_flwr.support.references import lasting_reference
from tests.helpers.local import LocalGrid
from tests.helpers.rows import questions, tiny_bert

TINY = {"clients": 3, "rounds": 1, "samples_per_round": 32, "strategy": "fedavg", "attack": "none"}
MODEL = """
from torch import nn

def halves(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 16)), nn.Linear(16, classes)
"""


@pytest.fixture(autouse=True)
def without_flower(monkeypatch, tmp_path, control):
    def flwr_run(config, _target, *, log, tick):
        simulate(LocalGrid(), RunFolder(Path(config["resume"])), control)
        tick()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(launching, "flwr_run", flwr_run)


@pytest.fixture
def own_module(tmp_path):
    """Import a module that only this process's `sys.path` leads to."""
    before = set(sys.modules)

    def load(name, source=MODEL):
        file = tmp_path / "code" / f"{name.replace('.', '/')}.py"
        file.parent.mkdir(parents=True)
        file.write_text(source)
        sys.path.insert(0, str(tmp_path / "code"))
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield load
    for name in [name for name in sys.modules.keys() - before if name.startswith("own_")]:
        del sys.modules[name]


def test_a_result_holds_the_tables_and_the_model_of_its_folder(tmp_path, capsys):
    (tmp_path / "mine.toml").write_text('rounds = 9\nattack = "lp"\n[defense]\ngan-steps = 2\n')
    result = run(
        "mine.toml",
        rounds=np.int64(2),
        clients=5,
        samples_per_round=192,
        learning_rate=np.float32(0.002),
        defense=DefenseSettings(distill_steps=2),
        out=tmp_path / "run",
        data_dir=None,
    )
    settings = RunFolder(result.folder).settings()
    assert result.folder == tmp_path / "run" and "2/2 rounds accuracy" in capsys.readouterr().err
    assert (settings.learning_rate, settings.defense.gan_steps, settings.defense.distill_steps) == (
        0.002,
        2,
        2,
    )
    assert list(result.rounds.index) == [1, 2] and result.rounds.accuracy[2] == result.summary["accuracy"]

    sites, (attacker,) = result.sites, result.summary["clients"]["attackers"]
    assert list(sites.index[sites.attacker]) == [attacker] and set(sites.samples) == {384}
    assert (2 - sites.kept[sites.kept < 2]).to_dict() == result.summary["clients"]["rounds_suspected"]
    assert sites.flagged[attacker] > 0 and list(sites.reason != "") == list(sites.kept < 2)

    stored, data = open_run("run"), load_dataset(settings.for_clients())
    images, labels = data.subset(data.test).batch(torch.arange(len(data.test)))
    accuracy = (stored.model(images).argmax(1) == labels).float().mean().item()
    assert accuracy == pytest.approx(result.summary["accuracy"], abs=0.002)
    assert stored.task == data.task and stored.sites.equals(sites)


@pytest.mark.slow
def test_texts_in_a_dataframe_are_learned_from_sums(tmp_path):
    texts, encoder = questions(), str(tiny_bert(tmp_path / "bert"))
    result = run(
        dataset=texts, model=encoder, clients=3, release="sums", privacy={"epsilon": 100}, progress=False
    )
    assert result.summary["accuracy"] > 0.9 and 0 < result.summary["privacy"]["epsilon"] <= 100
    assert (result.predict(texts)["label"] == texts["label"]).mean() > 0.9


def test_an_interrupted_run_is_refused_by_open_run_and_resumed_by_run(monkeypatch, capsys):
    def interrupted(*_, **__):
        os.environ["SET_BY_A_LIBRARY"] = "1"
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(launching, "flwr_run", interrupted)
        run(**TINY, out="run")
    assert "--resume" in capsys.readouterr().err and "SET_BY_A_LIBRARY" not in os.environ
    with pytest.raises(HealSplitError, match=r"has not finished.*run\(resume="):
        open_run("run")
    result = run(resume="run", progress=False)
    assert list(result.sites.kept) == [1, 1, 1] and list(result.sites.reason) == ["", "", ""]
    assert capsys.readouterr() == ("", "")


def test_a_model_file_is_read_anew_for_each_run(own_module):
    module = own_module("own_model")
    assert run(**TINY, model=module.halves).model.server.in_features == 16
    Path(module.__file__).write_text(MODEL + "\nraise ValueError('edited')")
    with pytest.raises(HealSplitError, match="edited"):
        run(**TINY, model=module.halves)


def test_objects_are_named_at_any_depth_so_that_a_new_process_finds_them(own_module):
    module = own_module("own_model")
    given = {"strategy": FedProx, "attack": [module.halves, "lp"], "a": {"b": {"c": module.halves}}}
    assert plain_settings(given, lasting_reference) == {
        "strategy": "flwr.serverapp.strategy.fedprox:FedProx",
        "attack": f"{module.__file__}:halves+lp",
        "a": {"b": {"c": f"{module.__file__}:halves"}},
    }


def test_a_package_keeps_its_name_since_its_files_may_not_load_alone(own_module):
    assert lasting_reference(own_module("own_package.nets").halves) == "own_package.nets:halves"


def in_a_notebook():
    scope = {"__name__": "__main__"}
    exec(MODEL, scope)
    return scope["halves"]


def in_a_function():
    def halves(): ...

    return halves


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rat": 0.1}, "Did you mean 'learning-rate'"),
        ({"defense": {"roh": 0.5}}, "Did you mean 'defense.rho'"),
        ({"malicious_ratio": np.int8(20)}, "Ratios are fractions"),
        ({"config": "absent.toml"}, "Cannot read absent.toml"),
        ({"deployment": "absent.toml"}, "Cannot read absent.toml"),
        ({"resume": "nowhere", "seed": 3}, "stored settings"),
        ({"model": lambda: None}, "'model'.*is a lambda.*file of its own"),
        ({"model": in_a_function()}, "inside a function"),
        ({"model": in_a_notebook()}, "running script or notebook.*file of its own"),
        ({"model": partial(in_a_function)}, "of type partial"),
        ({"strategy": FedProx()}, "of type FedProx.*class itself"),
        ({"strategy_options": {"mu": None}}, "'strategy_options.mu'"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_created(tmp_path, settings, message):
    with pytest.raises(HealSplitError, match=message):
        run(**settings)
    assert not list(tmp_path.iterdir())


def test_a_plug_in_that_starts_a_run_as_it_is_imported_is_refused(tmp_path):
    (tmp_path / "script.py").write_text(f"{MODEL}\nimport healsplit_flwr\nhealsplit_flwr.run(**{TINY})\n")
    with pytest.raises(HealSplitError, match=r"script\.py calls run\(\) when it is imported"):
        run(**TINY, model="script.py:halves")
    assert not (tmp_path / "runs").exists()
