"""timm's and transformers' networks behind one interface. Each is imported late, which takes seconds."""

import inspect
import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from healsplit_flwr.data.kinds.text import as_text
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.hub.files import TOKENIZER, WEIGHTS
from healsplit_flwr.models.hub.recipe import Recipe
from healsplit_flwr.models.hub.sentences import SentencePool, load_tokenizer
from healsplit_flwr.types import Task


class _Unfit(Exception):
    """Why a model cannot be used, in our own words."""


class Pool(nn.Module):
    """One vector a sample: the mean over a feature map, or the class token beside the others' mean."""

    def forward(self, values: Tensor) -> Tensor:
        if values.ndim == 3:
            return torch.cat([values[:, 0], values[:, 1:].mean(1)], 1)
        return values.flatten(2).mean(2)


class Network(nn.Module):
    """Maps images to the last block's tokens or feature map or, if `pooled`, to one vector each."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.pooled = model, False


class _Timm(Network):
    def forward(self, images: Tensor) -> Tensor:
        return self.model(images) if self.pooled else self.model.forward_features(images)


class _Transformers(Network):
    def __init__(self, model: Any, recipe: Recipe) -> None:
        super().__init__(model)
        self.pool, self._recipe = Pool(), recipe
        resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._options: dict[str, Any] = {"interpolate_pos_encoding": True} if resizes else {}

    def forward(self, images: Tensor) -> Tensor:
        options = self._options
        if self._recipe.unmasked:  # It orders the patches by their noise.
            patches = (images.shape[-1] // self.model.config.patch_size) ** 2
            order = torch.arange(patches, device=images.device).expand(images.shape[0], -1)
            options = options | {"noise": order}
        output = self.model(pixel_values=images.flip(1) if self._recipe.blue_first else images, **options)
        if self.pooled and self._recipe.own_pooler and output.get("pooler_output") is not None:
            return output.pooler_output.flatten(1)
        return self.pool(output.last_hidden_state) if self.pooled else output.last_hidden_state


class TextNetwork(Network):
    """Maps texts to one vector each."""

    def __init__(self, model: Any, folder: Path, recipe: Recipe) -> None:
        super().__init__(model)
        self.tokenizer, self.pool = load_tokenizer(folder, recipe), SentencePool(folder, recipe)
        room = getattr(model.config, "max_position_embeddings", 0) - 2  # T5 has no such limit.
        self.tokenizer.enable_truncation(room if 0 < room < recipe.most_tokens else recipe.most_tokens)
        self.tokenizer.enable_padding(pad_id=getattr(model.config, "pad_token_id", None) or 0)

    def forward(self, texts: Tensor) -> Tensor:
        return self.embed(*(part.to(texts.device) for part in self.tokenize(texts)))

    def tokenize(self, texts: Tensor) -> tuple[Tensor, Tensor]:
        found = self.tokenizer.encode_batch([as_text(text) for text in texts.cpu().numpy()])
        # If no text has a token, they are padded as they would be beside one that has.
        ids, masks = [each.ids or [0] for each in found], [each.attention_mask or [0] for each in found]
        return torch.tensor(ids), torch.tensor(masks)

    def embed(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.pool(self.model(input_ids=ids, attention_mask=mask).last_hidden_state, mask)


def load_network(name: str, task: Task, folder: Path | None) -> Network:
    """Without a `folder`, the weights are random."""
    assert task.backbone
    config, recipe = json.loads(task.backbone.config), Recipe.parse(task.backbone.recipe)
    try:
        if task.kind == "text":
            if folder is None or not (folder / TOKENIZER).exists():
                raise _Unfit(f"it has no {TOKENIZER}, so it does not take texts")
            model = _load_transformers(config, folder, "input_ids")
            whole = recipe.encoder_only and hasattr(model, "decoder")
            return TextNetwork(model.get_encoder() if whole else model, folder, recipe).eval()
        if "architecture" in config:
            return _load_timm(config, folder, task.size).eval()
        config |= {"mask_ratio": 0.0} if recipe.unmasked else {}
        return _Transformers(_load_transformers(config, folder, "pixel_values"), recipe).eval()
    except (HealSplitError, MemoryError):
        raise
    except _Unfit as error:
        raise HealSplitError(f"Cannot load the model {name}: {error}. Choose another model.") from error
    except Exception as error:  # Each architecture has its own objections.
        raise HealSplitError(
            f"Cannot load the model {name}: its files are damaged, or the installed timm and transformers "
            "cannot build it for this input. Download it again, or choose another model."
        ) from error


def _load_timm(config: dict[str, Any], folder: Path | None, size: int) -> Network:
    import timm

    name, card = config["architecture"], config.get("pretrained_cfg", config)
    options = dict(config.get("model_args") or {})
    # These would have timm fetch or unpickle other files.
    if ":" in name or any(key.startswith(("pretrained", "checkpoint")) for key in options):
        raise _Unfit("its config names other files")
    if card.get("fixed_input_size"):
        options["img_size"] = size
    if folder:
        overlay = {"state_dict": load_file(folder / WEIGHTS), "source": "", "custom_load": False}
        options |= {"pretrained": True, "pretrained_cfg_overlay": overlay}
    options["num_classes"] = 0
    model = timm.create_model(name, **options)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):  # On CPUs, a convolutional network is then much faster.
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    return _Timm(model)


def _load_transformers(config: dict[str, Any], folder: Path | None, inputs: str) -> Any:
    from transformers import CONFIG_MAPPING, MODEL_FOR_TEXT_ENCODING_MAPPING, MODEL_MAPPING
    from transformers.utils import logging

    logging.set_verbosity_error()  # It would remark on the parts that are left out.
    logging.disable_progress_bar()
    if config.get("model_type") not in CONFIG_MAPPING:
        raise _Unfit("transformers does not know its model_type, and a model's own code is never run")
    # An implementation may be named as a kernel to fetch from the hub.
    plain = {
        key: value for key, value in config.items() if "implementation" not in key and "quant" not in key
    }
    settings = CONFIG_MAPPING[config["model_type"]].from_dict(plain)
    if inputs == "pixel_values":
        settings = getattr(settings, "vision_config", None) or settings
    encodes = inputs == "input_ids" and type(settings) in MODEL_FOR_TEXT_ENCODING_MAPPING
    kind: Any = (MODEL_FOR_TEXT_ENCODING_MAPPING if encodes else MODEL_MAPPING).get(type(settings), None)
    if kind is None or inputs not in inspect.signature(kind.forward).parameters:
        raise _Unfit(f"it does not take {'texts' if inputs == 'input_ids' else 'images'} alone")
    # The pooler of a classifier's checkpoint was never trained.
    options = (
        {"add_pooling_layer": False} if "add_pooling_layer" in inspect.signature(kind).parameters else {}
    )
    if folder is None:
        return kind(settings, **options)
    model, loaded = kind.from_pretrained(
        folder,
        config=settings,
        use_safetensors=True,
        dtype=torch.float32,
        output_loading_info=True,
        **options,
    )
    if missing := sorted(key for key in loaded["missing_keys"] if not key.endswith("num_batches_tracked")):
        raise _Unfit(f"its weights lack {missing[0]}")
    return model
