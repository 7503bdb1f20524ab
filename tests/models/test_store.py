import json
import os

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save

from healsplit_flwr.config import Settings
from healsplit_flwr.config.groups import ModelSettings
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.store import load_model, save_model

SETTINGS = Settings(cut="block2", bottleneck=5)


@pytest.fixture
def path(tmp_path, trained, task):
    path = tmp_path / "run" / "model.safetensors"
    save_model(path, trained(SETTINGS), SETTINGS, task)
    return path


def edit_header(path, **changes):
    with safe_open(path, framework="pt") as file:
        header = json.loads(file.metadata()["healsplit"])
    path.write_bytes(save(load_file(path), {"healsplit": json.dumps(header | changes)}))


def assert_same_weights(first, second):
    torch.testing.assert_close(first.client.state_dict(), second.client.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(first.server.state_dict(), second.server.state_dict(), rtol=0, atol=0)


def test_round_trip_restores_weights_statistics_and_task_in_eval_mode(path, trained, task):
    halves, loaded_task = load_model(path)
    assert_same_weights(halves, trained(SETTINGS))
    assert (loaded_task, halves.cut_shape) == (task, (5, 7, 7))
    assert not halves.client.training and not halves.server.training


def test_the_same_weights_give_the_same_bytes(path):
    before = path.read_bytes()
    halves, task = load_model(path)
    save_model(path, halves, SETTINGS, task)
    assert path.read_bytes() == before


def test_a_failed_write_keeps_the_old_file_and_leaves_no_other(path, trained, task, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(HealSplitError, match="No space left"):
        save_model(path, trained(ModelSettings()), ModelSettings(), task)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_users_tied_model_loads_from_another_folder(own_model, trained, task, tmp_path, monkeypatch):
    own_model("""
        def halves():
            tied = nn.Linear(3, 3)
            return nn.Sequential(nn.Flatten(), nn.LazyLinear(3)), nn.Sequential(tied, nn.Tanh(), tied)
    """)
    monkeypatch.chdir(tmp_path)
    settings = ModelSettings(model="my_model.py:halves")
    halves, path = trained(settings), tmp_path / "run" / "model.safetensors"
    save_model(path, halves, settings, task)
    monkeypatch.chdir(path.parent)
    assert_same_weights(load_model(path)[0], halves)

    (tmp_path / "my_model.py").unlink()
    with pytest.raises(HealSplitError, match=r"Cannot rebuild .*my_model\.py"):
        load_model(path)


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda content: b"", id="empty"),
        pytest.param(lambda content: content[:-1], id="truncated"),
        pytest.param(lambda content: content[:8] + b"?" + content[9:], id="garbled header"),
        pytest.param(lambda content: save({"x": torch.ones(1)}), id="another program's"),
        pytest.param(lambda content: save({"x": torch.ones(1)}, {"healsplit": "[]"}), id="wrong metadata"),
    ],
)
def test_a_damaged_file_is_refused(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(HealSplitError, match="damaged or is not a HealSplit model"):
        load_model(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 99, "task": "of a new kind"}, "has model format 99.*Upgrade"),
        ({"task": {}}, "damaged"),
        ({"model": {"bottleneck": 4}}, "do not fit the model cnn"),
    ],
)
def test_a_header_that_does_not_fit_is_refused(path, changes, message):
    edit_header(path, **changes)
    with pytest.raises(HealSplitError, match=message):
        load_model(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(HealSplitError, match=r"no model file at .*absent"):
        load_model(tmp_path / "absent")
