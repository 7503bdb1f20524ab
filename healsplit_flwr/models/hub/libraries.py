"""timm's and transformers' networks behind one interface. Each is imported late, which takes seconds."""

import inspect
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from healsplit_flwr.data.kinds.text import as_text
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.hub.files import TOKENIZER, WEIGHTS
from healsplit_flwr.types import Task

_MOST_TOKENS = 256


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
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.pool = Pool()
        resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizes else {}

    def forward(self, images: Tensor) -> Tensor:
        last = self.model(pixel_values=images, **self._options).last_hidden_state
        return self.pool(last) if self.pooled else last


class TextNetwork(Network):
    """Maps texts to the mean of their tokens' vectors, at unit length."""

    def __init__(self, model: Any, tokenizer: Path) -> None:
        from tokenizers import Tokenizer

        super().__init__(model)
        self.tokenizer = Tokenizer.from_file(str(tokenizer))
        self.tokenizer.enable_truncation(min(_MOST_TOKENS, model.config.max_position_embeddings - 2))
        self.tokenizer.enable_padding(pad_id=model.config.pad_token_id or 0)

    def forward(self, texts: Tensor) -> Tensor:
        return self.embed(*(part.to(texts.device) for part in self.tokenize(texts)))

    def tokenize(self, texts: Tensor) -> tuple[Tensor, Tensor]:
        found = self.tokenizer.encode_batch([as_text(text) for text in texts.cpu().numpy()])
        return torch.tensor([each.ids for each in found]), torch.tensor(
            [each.attention_mask for each in found]
        )

    def embed(self, ids: Tensor, mask: Tensor) -> Tensor:
        last = self.model(input_ids=ids, attention_mask=mask).last_hidden_state
        return functional.normalize((last * mask[..., None]).sum(1))


def load_network(name: str, config: dict[str, Any], folder: Path | None, task: Task) -> Network:
    """Without a `folder`, the weights are random."""
    try:
        if task.kind == "text":
            if folder is None or not (folder / TOKENIZER).exists():
                raise ValueError(f"it has no {TOKENIZER}, so it does not take texts")
            return TextNetwork(_load_transformers(config, folder, "input_ids"), folder / TOKENIZER).eval()
        if "architecture" in config:
            return _load_timm(config, folder, task.size).eval()
        return _Transformers(_load_transformers(config, folder, "pixel_values")).eval()
    except Exception as error:  # Each architecture has its own objections.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise HealSplitError(f"Cannot load the model {name}: {type(error).__name__}: {cause}.") from error


def _load_timm(config: dict[str, Any], folder: Path | None, size: int) -> Network:
    import timm

    name, card = config["architecture"], config.get("pretrained_cfg", config)
    options = dict(config.get("model_args") or {})
    # These would have timm fetch or unpickle other files.
    if ":" in name or any(key.startswith(("pretrained", "checkpoint")) for key in options):
        raise ValueError("its config names other files")
    if card.get("fixed_input_size"):
        options["img_size"] = size
    if folder:
        overlay = {"state_dict": load_file(folder / WEIGHTS), "source": "", "custom_load": False}
        options |= {"pretrained": True, "pretrained_cfg_overlay": overlay}
    options["num_classes"] = 0
    return _Timm(timm.create_model(name, **options))


def _load_transformers(config: dict[str, Any], folder: Path | None, inputs: str) -> Any:
    from transformers import CONFIG_MAPPING, MODEL_MAPPING
    from transformers.utils import logging

    if config.get("model_type") not in CONFIG_MAPPING:
        raise ValueError("transformers does not know its model_type, and a model's own code is never run")
    # An implementation may be named as a kernel to fetch from the hub.
    plain = {
        key: value for key, value in config.items() if "implementation" not in key and "quant" not in key
    }
    settings = CONFIG_MAPPING[config["model_type"]].from_dict(plain)
    kind: Any = MODEL_MAPPING[type(settings)]
    if inputs not in inspect.signature(kind.forward).parameters:
        raise ValueError(f"it does not take {'texts' if inputs == 'input_ids' else 'images'}")
    # The pooler of a classifier's checkpoint was never trained.
    options = (
        {"add_pooling_layer": False} if "add_pooling_layer" in inspect.signature(kind).parameters else {}
    )
    if folder is None:
        return kind(settings, **options)
    logging.set_verbosity_error()  # It would list the classifier that is left out.
    logging.disable_progress_bar()
    model, loaded = kind.from_pretrained(
        folder,
        config=settings,
        use_safetensors=True,
        dtype=torch.float32,
        output_loading_info=True,
        **options,
    )
    if missing := sorted(key for key in loaded["missing_keys"] if not key.endswith("num_batches_tracked")):
        raise ValueError(f"its weights lack {missing[0]}")
    return model
