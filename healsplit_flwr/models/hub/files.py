"""A pretrained model's files: finding them, and what they say without being loaded."""

import hashlib
import json
import os
import re
import shlex
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from healsplit_flwr.errors import HealSplitError

CONFIG, PREPROCESSOR, WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"
TOKENIZER = "tokenizer.json"
_PATTERNS = [CONFIG, TOKENIZER, PREPROCESSOR, WEIGHTS, "model-*.safetensors", f"{WEIGHTS}.index.json"]
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_UNUSED = ("id2label", "label2id", "label_names", "label_descriptions")


def is_pretrained(model: str) -> bool:
    """Whether the setting `model` names a hub model or a folder. A folder's name is absolute by now."""
    return ":" not in model and "/" in model


def find_folder(model: str) -> Path:
    """Only a model that this machine lacks is downloaded, so a new revision never changes a run."""
    if os.path.isdir(model):  # noqa: PTH112 (Path.is_dir can raise)
        folder = Path(model)
    elif not _HUB_ID.fullmatch(model):
        raise HealSplitError(f"The model {model!r} is neither a folder nor a Hugging Face id (owner/name).")
    else:
        folder = _cached(model) or _download(model)
    if not _is_whole(folder):
        raise HealSplitError(
            f"The model {model} needs {CONFIG} and {WEIGHTS}. Weights in other formats can run code, and are "
            "not read: save the model again as safetensors."
        )
    return folder


def weights_digest(folder: Path) -> str:
    """The hash that names a model's weights."""
    digest = hashlib.sha256()
    for path in _files(folder):
        if path.suffix == ".safetensors" or path.name == TOKENIZER:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def read_config(folder: Path) -> dict[str, Any]:
    return {key: value for key, value in _read_json(folder / CONFIG).items() if key not in _UNUSED}


def copy_folder(source: Path, target: Path) -> None:
    """Copy the model's files, whole or not at all."""
    draft = target.with_name(f".{target.name}.partial")
    try:
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        for path in _files(source):
            if path.resolve().parent.name == "blobs":  # The hub's cache never rewrites these.
                with suppress(OSError):
                    (draft / path.name).hardlink_to(path.resolve())
            if not (draft / path.name).exists():
                shutil.copyfile(path, draft / path.name)
        draft.rename(target)
    except OSError as error:
        raise HealSplitError(f"Cannot write {target}: {error.strerror}.") from error


@dataclass(frozen=True)
class Preprocessing:
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str = "bilinear"

    @classmethod
    def of(cls, folder: Path) -> "Preprocessing":
        config = read_config(folder)
        try:
            if "architecture" in config:
                card = config.get("pretrained_cfg", config)
                return cls(
                    int(card["input_size"][-1]),
                    _floats(card["mean"]),
                    _floats(card["std"]),
                    _interpolation(card.get("interpolation")),
                )
            card = _read_json(folder / PREPROCESSOR)
            size = card["crop_size"] if card.get("do_center_crop") else card["size"]
            mean, std = _floats(card["image_mean"]), _floats(card["image_std"])
            if not card.get("do_normalize", True):
                mean, std = (0.0,) * len(mean), (1.0,) * len(std)
            return cls(
                int(min(filter(None, size.values())) if isinstance(size, dict) else size),
                mean,
                std,
                _interpolation(card.get("resample")),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise HealSplitError(
                f"{folder} does not say what images its model takes ({type(error).__name__}: {error})."
            ) from error


def _interpolation(name: object) -> str:
    """timm names it, and transformers gives Pillow's number."""
    return "bicubic" if name in ("bicubic", 3) else "bilinear"


def _floats(values: list[float]) -> tuple[float, ...]:
    return tuple(map(float, values))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        raise HealSplitError(
            f"{path} is missing. Use an image model, and save its image processor beside it."
        ) from None
    except (OSError, TypeError, ValueError) as error:
        raise HealSplitError(f"Cannot read {path}: {error}") from error


def _files(folder: Path) -> list[Path]:
    return sorted(path for pattern in _PATTERNS for path in folder.glob(pattern))


def _is_whole(folder: Path) -> bool:
    if (index := folder / f"{WEIGHTS}.index.json").exists():
        weights = set(_read_json(index).get("weight_map", {}).values())
    else:
        weights = {WEIGHTS}
    return all((folder / name).is_file() for name in (CONFIG, *weights))


def _cached(model: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):
        if isinstance(config := try_to_load_from_cache(model, CONFIG), str):
            folder = Path(config).parent
            described = any(
                (folder / name).exists() for name in (PREPROCESSOR, TOKENIZER)
            ) or "architecture" in read_config(folder)
            return folder if described and _is_whole(folder) else None
    return None


def _download(model: str) -> Path:
    from huggingface_hub import errors, snapshot_download

    try:
        return Path(snapshot_download(model, allow_patterns=_PATTERNS))
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or status in (
            403,
            404,
        ):
            cause = (
                "there is no such folder here, and Hugging Face has no such model, or none that you may read"
            )
        else:
            cause = "it is not on this machine, and Hugging Face cannot be reached"
        raise HealSplitError(
            f"Cannot get the model {model}: {cause}. To work without the hub, run "
            f"`hf download {shlex.quote(model)} --local-dir FOLDER` where it can be reached, "
            "and set model to that folder."
        ) from error
