"""Keep both halves in one safetensors file, with what it takes to rebuild them."""

import json
from pathlib import Path

import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from healsplit_flwr.config.groups import ModelSettings
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.base import Halves
from healsplit_flwr.models.build import build_halves
from healsplit_flwr.support.atomic import write_atomically
from healsplit_flwr.support.plugins import absolute_reference
from healsplit_flwr.types import Task, Weights

FORMAT = 1
_METADATA_KEY = "healsplit"  # Only one, because safetensors writes several in a random order.


class _Header(BaseModel):
    format: int
    model: ModelSettings
    task: Task


def save_model(path: Path, halves: Halves, settings: ModelSettings, task: Task) -> None:
    """Write or replace `path`. The same weights always give the same bytes."""
    model = settings.only(ModelSettings, model=absolute_reference(settings.model))
    header = _Header(format=FORMAT, model=model, task=task)
    tensors = {
        # Copies, because safetensors refuses tied and strided tensors.
        key: value.cpu().clone(memory_format=torch.contiguous_format)
        for key, value in _joined(halves).state_dict().items()
    }
    write_atomically(Path(path), save(tensors, {_METADATA_KEY: header.model_dump_json()}))


def load_model(path: Path) -> tuple[Halves, Task]:
    """Rebuild the halves, on the CPU and in eval mode. A user's model is imported to do so."""
    header, tensors = _read(Path(path))
    try:
        halves = build_halves(header.model, header.task, seed=0)
    except HealSplitError as error:
        raise HealSplitError(f"Cannot rebuild the model in {path}. {error}") from error
    try:
        _joined(halves).eval().load_state_dict(tensors)
    except RuntimeError as error:
        raise HealSplitError(
            f"The weights in {path} do not fit the model {header.model.model}. If its code has changed "
            f"since training, restore it. {error}"
        ) from error
    return halves, header.task


def _joined(halves: Halves) -> nn.Module:
    return nn.ModuleDict({"client": halves.client, "server": halves.server})


def _read(path: Path) -> tuple[_Header, Weights]:
    if not path.is_file():
        raise HealSplitError(f"There is no model file at {path}. Check the path, and that the run finished.")
    try:
        with safe_open(path, framework="pt") as file:
            header = json.loads(file.metadata()[_METADATA_KEY])
            if header["format"] > FORMAT:
                raise HealSplitError(
                    f"{path} has model format {header['format']}, and this version reads format {FORMAT}. "
                    "Upgrade healsplit-flwr."
                )
            return _Header.model_validate(header), {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise HealSplitError(
            f"{path} is damaged or is not a HealSplit model ({error}). Restore it or train again."
        ) from error
