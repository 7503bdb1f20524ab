"""An image model gets and gives what it does in its own library."""

import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from healsplit_flwr.config import load_settings
from healsplit_flwr.coordinator.model import fitted_to_model, prepare_model
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.store import load_model, save_backbone, save_model
from tests.helpers.pretrained import MEAN, STD, shop_settings, tiny_vit

SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
VISION = SMALL | {"image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}
PIXELS = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)


def start(photos, model, **changes):
    return prepare_model(fitted_to_model(load_settings(shop_settings(photos, model, **changes))))


def prepared(task):
    return kind_of(task).preparation()(torch.from_numpy(PIXELS).permute(2, 0, 1)[None])


def pooled(tokens):
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MobileViT", {"size": 32, "crop_size": SQUARE}),
        ("EfficientNet", {"size": SQUARE, "image_mean": MEAN, "image_std": STD}),
        ("EfficientNet", {"size": SQUARE, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("ViT", {"size": SQUARE, "do_rescale": False, "image_mean": [120, 110, 100], "image_std": [60] * 3}),
    ],
)
def test_a_model_gets_the_pixel_values_of_its_processor(photos, tmp_path, name, options):
    (own := getattr(transformers, f"{name}ImageProcessor")(**options)).save_pretrained(tiny_vit(tmp_path))
    values = own(Image.fromarray(PIXELS), return_tensors="pt").pixel_values
    expected = pooled(transformers.ViTModel.from_pretrained(tmp_path)(values).last_hidden_state)
    found = start(photos, tmp_path)
    torch.testing.assert_close(found.halves.client(prepared(found.task)), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["CLIP", "Siglip"])
def test_a_model_of_images_and_texts_gives_its_vision_towers_vector(photos, tmp_path, name):
    config = getattr(transformers, f"{name}Config")(text_config=SMALL, vision_config=VISION)
    (model := transformers.AutoModel.from_config(config).eval()).save_pretrained(tmp_path)
    card = {"image_processor_type": f"{name}ImageProcessor", "size": SQUARE, "do_center_crop": False}
    (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": card}))
    found = start(photos, tmp_path)
    images = prepared(found.task)
    torch.testing.assert_close(found.halves.client(images), model.vision_model(images).pooler_output)


def test_a_masked_autoencoder_sees_every_patch_in_its_place(photos, tmp_path):
    transformers.ViTMAEModel(transformers.ViTMAEConfig(**VISION)).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size=SQUARE).save_pretrained(tmp_path)
    found = start(photos, tmp_path, cut="block1")
    images, model = prepared(found.task), transformers.ViTMAEModel.from_pretrained(tmp_path, mask_ratio=0.0)
    output = model(images)
    expected = output.last_hidden_state[:, [0, *(output.ids_restore[0] + 1)]]
    torch.testing.assert_close(found.halves.server.blocks(found.halves.client(images)), expected)


@pytest.mark.parametrize(
    "layer", ["Noise()", "nn.BatchNorm1d(8, affine=False, track_running_stats=False)"], ids=["noise", "batch"]
)
def test_a_frozen_half_that_answers_differently_twice_is_refused(photos, own_model, layer):
    source = f"""
        class Noise(nn.Module):
            def forward(self, values):
                return nn.functional.dropout(values)

        def halves(channels, size, classes):
            client = nn.Sequential(nn.Flatten(), nn.Linear(channels * size * size, 8), {layer})
            return client.requires_grad_(False), nn.Linear(8, classes)
        """
    with pytest.raises(HealSplitError, match="answers differently twice"):
        start(photos, own_model(source).model)


def test_a_run_from_before_recipes_keeps_the_input_that_it_was_trained_on(photos, tmp_path):
    (run := tmp_path / "run").mkdir()
    model, path = tiny_vit(tmp_path / "model"), run / "model.safetensors"
    first = start(photos, model)
    save_model(path, first.halves, first.settings, first.task)
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["healsplit"])
    del header["task"]["backbone"]["recipe"]
    save_file(load_file(path), path, {"healsplit": json.dumps(header | {"format": 2})})
    transformers.MobileViTImageProcessor(size=32, crop_size=SQUARE).save_pretrained(model)
    save_backbone(run, first.halves, first.settings, first.task)

    assert load_model(path)[1] == first.task
    for continued in ({"out": str(run)}, {"start-from": str(run)}):
        again = start(photos, model, **continued)
        assert (again.task, again.halves.frozen.digest) == (first.task, first.halves.frozen.digest)
    assert start(photos, model).halves.frozen.digest != first.halves.frozen.digest
