"""Pretrained models from folders. Nothing is downloaded."""

import json
import shutil

import pytest
import torch
from transformers import ViTModel

from healsplit_flwr.config import ModelSettings
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models import build_halves
from healsplit_flwr.models.hub.files import find_folder
from healsplit_flwr.models.hub.halves import cut_shapes, frozen_half, with_backbone
from healsplit_flwr.models.hub.processors import Preprocessing
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Task
from tests.helpers.pretrained import MEAN, STD, tiny_timm, tiny_vit

IMAGES = torch.randn(3, 3, 48, 48, generator=generator("hub"))
TASK = Task(("a", "b"), 3, 48, tuple(MEAN), tuple(STD))


def built(folder, **changes):
    settings = ModelSettings(model=str(folder), **changes)
    return build_halves(settings, with_backbone(TASK, settings), 0)


def cuts(folder):
    settings = ModelSettings(model=str(folder))
    return cut_shapes(settings, with_backbone(TASK, settings))


def test_every_cut_of_a_transformer_gives_the_librarys_own_result_at_another_size(vit):
    expected = ViTModel.from_pretrained(vit)(IMAGES, interpolate_pos_encoding=True).last_hidden_state
    assert cuts(vit) == {"stem": (37, 32), "block1": (37, 32), "block2": (37, 32), "features": (64,)}
    for cut in ("stem", "block2"):
        halves = built(vit, cut=cut)
        torch.testing.assert_close(halves.server.blocks(halves.client(IMAGES)), expected)
    torch.testing.assert_close(
        built(vit).client(IMAGES), torch.cat([expected[:, 0], expected[:, 1:].mean(1)], 1)
    )


def test_a_timm_network_is_cut_between_its_stages(tmp_path):
    model = tiny_timm(tmp_path / "net", "test_resnet", interpolation="bicubic")
    assert list(cuts(tmp_path / "net")) == ["stem", "block1", "block2", "block3", "features"]
    expected, halves = model.forward_features(IMAGES), built(tmp_path / "net", cut="block3")
    torch.testing.assert_close(halves.server.blocks(halves.client(IMAGES)), expected)
    torch.testing.assert_close(built(tmp_path / "net").client(IMAGES), expected.mean((2, 3)))
    assert Preprocessing.of(tmp_path / "net") == Preprocessing(160, tuple(MEAN), tuple(STD), "bicubic")


def test_a_timm_transformer_takes_another_size(tmp_path):
    tiny_timm(tmp_path / "net", "test_vit", fixed_input_size=True)
    assert cuts(tmp_path / "net")["block1"][0] == 1 + 3 * 3


def test_a_frozen_half_has_no_state_and_an_unfrozen_one_starts_from_its_weights(vit):
    frozen, unfrozen = built(vit), built(vit, unfreeze=True)
    assert not frozen.client.state_dict() and frozen.frozen and not unfrozen.frozen
    assert all(parameter.requires_grad for parameter in unfrozen.client.parameters())
    torch.testing.assert_close(unfrozen.client(IMAGES), frozen.client(IMAGES))


def test_cached_features_need_no_model_and_other_weights_are_refused(vit, tmp_path):
    task = with_backbone(TASK, ModelSettings(model=str(vit)))
    expected = frozen_half(ModelSettings(model=str(vit)), task)(IMAGES)
    other = frozen_half(ModelSettings(model=str(tiny_vit(tmp_path, seed=1))), task)
    assert torch.equal(other(IMAGES.flip(0)), expected.flip(0))
    with pytest.raises(HealSplitError, match="are not the run's"):
        other(IMAGES + 1)


def test_a_model_out_of_reach_is_explained():
    with pytest.raises(HealSplitError, match=r"cannot be reached.*hf download nobody/nothing --local-dir"):
        find_folder("nobody/nothing")


def edit(folder, **changes):
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | changes)
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"),
            "as safetensors",
        ),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "Cannot load the model"),
        (
            lambda folder: edit(folder, model_type="mine", auto_map={"AutoModel": "mine.Net"}),
            "own code is never run",
        ),
        (lambda folder: edit(folder, num_hidden_layers=4), "its weights lack"),
        (
            lambda folder: edit(folder, architecture="test_vit", model_args={"checkpoint_path": "x"}),
            "other files",
        ),
        (lambda folder: (folder / "config.json").write_text("["), "Cannot read"),
    ],
)
def test_a_folder_that_is_unsafe_or_broken_is_refused(vit, tmp_path, spoil, message):
    spoil(folder := shutil.copytree(vit, tmp_path / "model"))
    with pytest.raises(HealSplitError, match=message):
        built(folder)


def test_an_unknown_cut_names_the_choices(vit):
    with pytest.raises(HealSplitError, match="stem, block1, block2, features"):
        built(vit, cut="block9")
