"""Tiny models in the hub's formats, and images that their random weights can tell apart."""

import json

import numpy as np
from PIL import Image
from safetensors.torch import save_file

from healsplit_flwr.support.seeds import seeded

SHOPS = ["basel", "bern", "chur", "davos", "emmen"]
COLORS = {"blue": (40, 60, 200), "green": (40, 180, 60), "red": (200, 50, 40), "yellow": (210, 200, 40)}
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]


def tiny_vit(folder, seed=0):
    from transformers import ViTConfig, ViTForImageClassification

    shape = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}
    with seeded(seed):
        ViTForImageClassification(ViTConfig(image_size=32, patch_size=8, **shape)).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"size": 32, "image_mean": MEAN, "image_std": STD})
    )
    return folder


def tiny_timm(folder, architecture, **card):
    import timm

    with seeded(0):
        model = (
            timm.create_model(architecture, zero_init_last=False)
            if "resnet" in architecture
            else timm.create_model(architecture)
        )
    folder.mkdir()
    save_file(model.state_dict(), folder / "model.safetensors")
    card |= {"input_size": [3, 160, 160], "mean": MEAN, "std": STD}
    (folder / "config.json").write_text(json.dumps({"architecture": architecture, "pretrained_cfg": card}))
    return model.eval()


def blotches(color, rng):
    pattern = Image.fromarray(np.clip(color + rng.normal(0, 25, (4, 4, 3)), 0, 255).astype(np.uint8))
    return pattern.resize((40, 40), Image.Resampling.BICUBIC)


def draw_shops(root, each=30):
    rng = np.random.default_rng(0)
    for shop in SHOPS:
        for label, color in COLORS.items():
            (root / shop / label).mkdir(parents=True)
            for number in range(each):
                blotches(color, rng).save(root / shop / label / f"photo-{label}-{number:02}.png")
    return root


def shop_settings(photos, model, **changes):
    chosen = {"dataset": "folder", "data-dir": str(photos), "partition": "site", "model": str(model)}
    return (
        chosen | {"rounds": 3, "batch-size": 8, "defense.gan-steps": 5, "defense.distill-steps": 30} | changes
    )
