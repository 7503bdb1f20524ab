"""What images a pretrained model takes. That is found by watching its processor, whose fields mislead."""

import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.feature_store import FeatureStore, key_of
from healsplit_flwr.models.hub.files import PREPROCESSOR, PROCESSOR, read_config, read_json


@dataclass(frozen=True)
class Preprocessing:
    size: int
    mean: tuple[float, ...]
    """For pixels from 0 to 1 in the order red, green, blue; `std` likewise."""
    std: tuple[float, ...]
    interpolation: str = "bilinear"
    blue_first: bool = False

    @classmethod
    def of(cls, folder: Path) -> "Preprocessing":
        config = read_config(folder)
        try:
            if "architecture" not in config:
                return cls._watched(folder, config)
            card = config.get("pretrained_cfg", config)
            mean, std = (tuple(map(float, card[name])) for name in ("mean", "std"))
            return cls(int(card["input_size"][-1]), mean, std, _interpolation(card.get("interpolation")))
        except HealSplitError:
            raise
        except Exception as error:  # Each processor has its own objections.
            raise HealSplitError(
                f"{folder} does not describe its input as plain images in a way that timm or transformers "
                "knows, and a model's own code is never run. Choose another model."
            ) from error

    @classmethod
    def _watched(cls, folder: Path, config: dict[str, Any]) -> "Preprocessing":
        cards = [read_json(folder / name) for name in (PREPROCESSOR, PROCESSOR) if (folder / name).exists()]
        if not cards:
            raise HealSplitError(
                f"{folder / PREPROCESSOR} is missing. Use an image model, and save its image processor there."
            )
        # Importing transformers takes seconds, which a run with cached features would otherwise not spend.
        store = FeatureStore("processors")
        key = key_of(json.dumps([cards, config, version("transformers")]).encode())
        if not (found := store.read([key])):
            store.write(found := {key: _watch(folder, config.get("vision_config", config))})
        size, resample, blue_first, *scales = (float(f"{value:.6g}") for value in found[key])
        mean, std = tuple(scales[::2]), tuple(scales[1::2])
        return cls(int(size), mean, std, _interpolation(resample), bool(blue_first))


def _watch(folder: Path, config: dict[str, Any]) -> np.ndarray:
    """The size, Pillow's resampling, whether blue comes first, and each channel's mean and deviation."""
    from transformers import AutoImageProcessor
    from transformers.utils import logging

    logging.set_verbosity_error()
    processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    mode = "L" if config.get("num_channels") == 1 else "RGB"
    side = int(np.min(config.get("image_size") or 224))
    images = [Image.new("RGB", (side, side), color) for color in ("black", "white", (51, 102, 204))]
    pixels = processor([image.convert(mode) for image in images], return_tensors="pt")["pixel_values"]
    _, _, height, width = pixels.shape
    black, white, color = pixels[:, :, height // 2, width // 2].double().numpy()
    std, shown = 1 / (white - black), np.array(images[2].convert(mode).getpixel((0, 0)), ndmin=1) / 255
    order = next(step for step in (1, -1) if np.allclose((color - black) * std, shown[::step], atol=0.01))
    scales = np.stack([-black * std, std], 1)[::order]
    return np.array(
        [min(height, width), int(getattr(processor, "resample", 0) or 0), order < 0, *scales.flat]
    )


def _interpolation(name: object) -> str:
    """timm names it, and transformers gives Pillow's number."""
    return "bicubic" if name in ("bicubic", Image.Resampling.BICUBIC) else "bilinear"
