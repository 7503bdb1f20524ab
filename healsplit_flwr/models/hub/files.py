"""A pretrained model's files: finding them, and what they say without being loaded."""

import hashlib
import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import Any

from healsplit_flwr.errors import HealSplitError

CONFIG, PREPROCESSOR, WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"
TOKENIZER, PROCESSOR = "tokenizer.json", "processor_config.json"
MODULES, SENTENCE_CONFIG = "modules.json", "sentence_bert_config.json"
PROMPTS = "config_sentence_transformers.json"
_PATTERNS = [
    *(CONFIG, TOKENIZER, PREPROCESSOR, PROCESSOR, WEIGHTS, "model-*.safetensors", f"{WEIGHTS}.index.json"),
    *(MODULES, SENTENCE_CONFIG, PROMPTS, f"[0-9]_*/{CONFIG}", f"[0-9]_*/{WEIGHTS}"),
]
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_WEIGHTS_FILE = re.compile(r"[\w.-]+\.safetensors")
_UNUSED = ("id2label", "label2id", "label_names", "label_descriptions")


def is_pretrained(model: str) -> bool:
    """Whether the setting `model` names a hub model or a folder. A folder's name is absolute by now."""
    return ":" not in model and "/" in model


def is_hub_id(model: str) -> bool:
    return bool(_HUB_ID.fullmatch(model))


def find_folder(model: str) -> Path:
    """Only a model that this machine lacks is downloaded, so a new revision never changes a run."""
    if os.path.isdir(model):  # noqa: PTH112 (Path.is_dir can raise)
        folder = Path(model)
    elif not is_hub_id(model):
        raise HealSplitError(f"The model {model!r} is neither a folder nor a Hugging Face id (owner/name).")
    else:
        folder = _cached(model) or _download(model)
    if not _is_whole(folder):
        raise HealSplitError(
            f"The model {model} needs {CONFIG} and {WEIGHTS}. Weights in other formats can run code, and are "
            "not read: save the model again as safetensors."
        )
    return folder


def pooling_is_unknown(model: str) -> bool:
    """Whether the hub has yet to say if a cached model has files that describe its pooling."""
    from huggingface_hub import try_to_load_from_cache

    return not os.path.isdir(model) and try_to_load_from_cache(model, MODULES) is None  # noqa: PTH112


def fetch_sentence_files(model: str, folder: Path) -> None:
    """Those files come from the cached revision, so that they fit its weights."""
    from huggingface_hub import hf_hub_download, snapshot_download

    if pooling_is_unknown(model):
        with suppress(Exception):  # Offline, the cache is all there is.
            snapshot_download(model, revision=folder.name, allow_patterns=_PATTERNS)
            hf_hub_download(model, MODULES, revision=folder.name)  # The cache remembers if there is none.


def weights_digest(folder: Path) -> str:
    """The hash that names a model's weights."""
    digest = hashlib.sha256()
    for path in _files(folder):
        if path.parent == folder and (path.suffix == ".safetensors" or path.name == TOKENIZER):
            digest.update(bytes.fromhex(file_digest(path)))
    return digest.hexdigest()


def file_digest(path: Path) -> str:
    with _opened(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_config(folder: Path) -> dict[str, Any]:
    return {key: value for key, value in read_json(folder / CONFIG).items() if key not in _UNUSED}


def copy_folder(source: Path, target: Path) -> None:
    """Copy the model's files, whole or not at all."""
    draft = target.with_name(f".{target.name}.partial")
    try:
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        for path in _files(source):
            copy = draft / path.relative_to(source)
            copy.parent.mkdir(exist_ok=True)
            if path.resolve().parent.name == "blobs":  # The hub's cache never rewrites these.
                with suppress(OSError):
                    copy.hardlink_to(path.resolve())
            if not copy.exists():
                shutil.copyfile(path, copy)
        draft.rename(target)
    except OSError as error:
        raise HealSplitError(f"Cannot write {target}: {error.strerror}.") from error


def read_json(path: Path, kind: type = dict) -> Any:
    with _opened(path) as file, suppress(ValueError):
        if isinstance(found := json.load(file), kind):
            return found
    raise HealSplitError(f"Cannot read {path}: it is damaged. Download the model again.")


@contextmanager
def _opened(path: Path) -> Iterator[BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise HealSplitError(
            f"Cannot read {path}: {error.strerror}. Use a whole copy of the model, with its weights as "
            "safetensors."
        ) from error


def _files(folder: Path) -> list[Path]:
    return sorted(path for pattern in _PATTERNS for path in folder.glob(pattern))


def _is_whole(folder: Path) -> bool:
    if (index := folder / f"{WEIGHTS}.index.json").exists():
        weights = set(read_json(index).get("weight_map", {}).values())
    else:
        weights = {WEIGHTS}
    # The index of a model that a coordinator chose could name any file on this machine.
    named = all(_WEIGHTS_FILE.fullmatch(str(name)) for name in weights)
    return named and all((folder / name).is_file() for name in (CONFIG, *weights))


def _cached(model: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):
        if isinstance(config := try_to_load_from_cache(model, CONFIG), str):
            folder = Path(config).parent
            described = any(
                (folder / name).exists() for name in (PREPROCESSOR, PROCESSOR, TOKENIZER)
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
