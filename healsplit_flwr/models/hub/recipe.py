"""How a pretrained model is fed and read, where it departs from the plain way.

The plain way gives it red, green and blue or a bare text, and pools its last tokens. The coordinator reads
the recipe from the model's files once, and every host and the stored model follow that reading.
"""

import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from healsplit_flwr.errors import HealSplitError, shortened
from healsplit_flwr.models.hub.files import (
    CONFIG,
    MODULES,
    PROMPTS,
    SENTENCE_CONFIG,
    WEIGHTS,
    file_digest,
    read_json,
)

MOST_TOKENS = 256
POOLINGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
"""sentence-transformers had a flag for each, and now lists their names."""
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")
_E5 = re.compile(r"/(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?$")
"""These models state their prompt only in the prose of their model cards."""


class Step(BaseModel):
    """A dense layer after pooling or, without a `folder`, a scaling to unit length."""

    folder: str = Field(default="", pattern=r"^(\d_\w+)?$")
    """Within the model's own, whatever an order says."""
    digest: str = ""
    activation: str = Field(default="", pattern=f"^({'|'.join(_ACTIVATIONS)})?$")


class Recipe(BaseModel):
    blue_first: bool = False
    unmasked: bool = False
    """A masked autoencoder would hide a random part of each image."""
    own_pooler: bool = False
    """The vision tower of a model such as CLIP was trained through its pooler."""
    encoder_only: bool = False
    prompt: str = ""
    lowercase: bool = False
    most_tokens: int = Field(default=MOST_TOKENS, ge=4, le=MOST_TOKENS)
    """Past these bounds, an order could make an encoder fail on long texts alone."""
    pooling: tuple[str, ...] = ("mean",)
    pools_prompt: bool = True
    steps: tuple[Step, ...] = ()

    @classmethod
    def parse(cls, stored: str) -> "Recipe":
        return cls.model_validate_json(stored or "{}")

    def stored(self) -> str:
        return "" if self == Recipe() else self.model_dump_json(exclude_defaults=True)


def image_recipe(config: dict[str, Any], *, blue_first: bool) -> Recipe:
    kind = str(config.get("model_type"))
    tower = "vision_config" in config or kind.endswith("_vision_model")
    return Recipe(blue_first=blue_first, unmasked=kind == "vit_mae", own_pooler=tower)


def text_recipe(model: str, config: dict[str, Any], folder: Path) -> Recipe:
    """Follow the files of sentence-transformers, if the model has them."""
    own, about = _optional(folder / SENTENCE_CONFIG), _optional(folder / PROMPTS)
    try:
        prompts = {name.lower(): prompt for name, prompt in (about.get("prompts") or {}).items()}
        prompt = prompts.get((about.get("default_prompt_name") or "classification").lower())
        return Recipe(
            encoder_only=bool(config.get("is_encoder_decoder")),
            prompt=prompt or ("query: " if _E5.search(model) else ""),
            lowercase=bool(own.get("do_lower_case")),
            most_tokens=min(own.get("max_seq_length") or MOST_TOKENS, MOST_TOKENS),
            **(_modules(model, folder) if (folder / MODULES).exists() else {}),
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise HealSplitError(
            f"The files that say how {model} encodes a sentence are damaged. Download the model again."
        ) from error


def _optional(path: Path) -> Any:
    return read_json(path) if path.exists() else {}


def _modules(model: str, folder: Path) -> dict[str, Any]:
    def refusal(part: str) -> HealSplitError:
        return HealSplitError(f"The model {model} uses {part}, which HealSplit lacks. Choose another model.")

    found: dict[str, Any] = {}
    steps = []
    for module in read_json(folder / MODULES, list):
        kind, place = module["type"].rpartition(".")[2], module["path"]
        if kind == "Normalize":
            steps.append(Step())
        elif kind in ("Pooling", "Dense") and re.fullmatch(r"\d_\w+", place):
            config = read_json(folder / place / CONFIG)
            if kind == "Pooling":
                modes = config.get("pooling_mode") or [POOLINGS[key] for key in POOLINGS if config.get(key)]
                modes = [modes] if isinstance(modes, str) else modes or ["mean"]
                if not set(modes) <= set(POOLINGS.values()):
                    raise refusal(f"the pooling {shortened(modes)}")
                found = {"pooling": modes, "pools_prompt": config.get("include_prompt", True)}
                continue
            activation = config.get("activation_function", "Tanh").rpartition(".")[2]
            if not found or activation not in _ACTIVATIONS or config.get("use_residual"):
                raise refusal(f"a kind of dense layer, in {place}")
            steps.append(
                Step(folder=place, digest=file_digest(folder / place / WEIGHTS), activation=activation)
            )
        elif kind != "Transformer":
            raise refusal(f"the module {shortened(kind)}")
    return found | {
        "steps": steps[:-1] if steps[-1:] == [Step()] else steps
    }  # All vectors end at unit length.
