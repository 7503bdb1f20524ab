import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

from healsplit_flwr.config import Settings, load_settings
from healsplit_flwr.config.sources import every_value, flatten, parse_assignment
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.support.state import pack, unpack

ROOT = Path(__file__).parents[2]
KEYS = set(every_value(Settings())) | {
    f"{table}-options" for table in ("attack", "augment", "strategy", "defense.detector", "defense.healer")
}


def test_flowers_run_config_lists_every_setting_with_its_default():
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
    assert config.pop("resume") == ""
    assert {key for key, _ in flatten(config)} == KEYS and load_settings(config) == Settings()


def test_the_docs_list_every_setting_with_its_default():
    rows = re.findall(r"^\| `([\w.-]+)` \| (?:`(.+?)`)? ?\|", (ROOT / "docs/settings.md").read_text(), re.M)
    assert {key for key, _ in rows} == KEYS and load_settings(dict(rows)) == Settings()


def test_later_layers_win_and_tables_may_arrive_as_text():
    layers = {"rounds": 5, "defense": {"rho": 0.3, "beta": 0.2}}, parse_assignment("defense.rho = 0.4")
    settings = load_settings(
        *layers, {"attack_options": "{dp = {strength = 2}}"}, parse_assignment("cut=1.10")
    )
    assert (settings.rounds, settings.defense.rho, settings.defense.beta, settings.cut) == (
        5,
        0.4,
        0.2,
        "1.10",
    )
    assert settings.attack_options == {"dp": {"strength": 2}}


def test_stored_settings_open_as_they_were(tmp_path):
    settings = load_settings({"out": str(tmp_path), "classes": 'NA,01,"x"', "attack-options.dp.share": 0.5})
    assert RunFolder.create(settings).settings() == settings


def test_state_keeps_its_types_and_refuses_objects():
    state = unpack(pack({1: (torch.tensor(2), {"a"}), "x": [np.arange(3.0)[::-1], None, float("inf")]}))
    assert state[1] == (2, {"a"}) and state[1][0].dtype == torch.int64
    assert state["x"][0].tolist() == [2, 1, 0] and state["x"][1:] == [None, float("inf")]
    with pytest.raises(TypeError):
        pack({"code": print})


@pytest.mark.parametrize(
    ("chosen", "rate"),
    [
        ({}, 2e-3),
        ({"model": "resnet18"}, 1e-4),
        ({"model": "vgg16", "learning-rate": 2e-3}, 2e-3),
        ({"model": "resnet18", "optimizer": "sgd"}, 2e-3),
    ],
)
def test_a_model_brings_its_learning_rate_and_a_chosen_one_stays(chosen, rate):
    settings = load_settings(chosen)
    assert settings.learning_rate == load_settings(settings.model_dump()).learning_rate == rate
