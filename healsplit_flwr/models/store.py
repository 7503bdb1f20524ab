"""Keep both halves in one safetensors file, with what it takes to rebuild them."""

import json
from dataclasses import replace
from pathlib import Path

import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import nn

from healsplit_flwr.config.groups import ModelSettings
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.adapting import load_as_current
from healsplit_flwr.models.base import Halves
from healsplit_flwr.models.build import build_halves
from healsplit_flwr.models.hub.files import CONFIG, WEIGHTS, copy_folder, find_folder
from healsplit_flwr.runs import migrations
from healsplit_flwr.runs.thresholds import Threshold
from healsplit_flwr.support.atomic import write_atomically
from healsplit_flwr.support.plugins import absolute_reference
from healsplit_flwr.types import Task, Weights

BACKBONE = "backbone"
"""The folder beside a model file that holds its frozen weights."""
_METADATA_KEY = "healsplit"  # Only one, because safetensors writes several in a random order.


class Header(BaseModel):
    format: int
    model: ModelSettings
    task: Task
    frozen: str
    """The hash of a frozen client half."""
    threshold: Threshold | None = None
    learned_from: tuple[str, ...] = ()


def save_model(
    path: Path, halves: Halves, settings: ModelSettings, task: Task, threshold: Threshold | None = None
) -> None:
    """Write or replace `path`. The same weights always give the same bytes."""
    model = settings.only(ModelSettings, model=absolute_reference(settings.model))
    frozen = halves.frozen.digest if halves.frozen else ""
    header = Header(
        format=migrations.FORMATS["model"],
        model=model,
        task=task,
        frozen=frozen,
        threshold=threshold,
        learned_from=halves.learned_from,
    )
    _write(Path(path), header, _tensors(_joined(halves)))


def store_threshold(path: Path, threshold: Threshold | None) -> None:
    header, tensors = read_model(path)
    if header.threshold != threshold:
        _write(path, header.model_copy(update={"threshold": threshold}), tensors)


def _write(path: Path, header: Header, tensors: Weights) -> None:
    write_atomically(path, save(tensors, {_METADATA_KEY: header.model_dump_json()}))


def save_backbone(run: Path, halves: Halves, settings: ModelSettings, task: Task) -> None:
    """Write the frozen weights, once. A pretrained model's keep their library's own format."""
    if not halves.frozen or (run / BACKBONE / WEIGHTS).exists() or (run / BACKBONE / CONFIG).exists():
        return
    if task.backbone:
        copy_folder(find_folder(settings.model), run / BACKBONE)
    else:
        write_atomically(run / BACKBONE / WEIGHTS, save(_tensors(halves.frozen.network)))


def with_stored_backbone(settings: ModelSettings, run: Path) -> ModelSettings:
    """Have a pretrained model read from a run's own copy, if there is one."""
    stored = (run / BACKBONE / CONFIG).exists()
    return settings.only(ModelSettings, model=str(run.resolve() / BACKBONE) if stored else settings.model)


def load_model(path: Path) -> tuple[Halves, Task]:
    """Rebuild the halves, on the CPU and in eval mode. A user's model is imported to do so."""
    header, tensors = read_model(path := Path(path))
    try:
        model = with_stored_backbone(header.model, path.parent) if header.task.backbone else header.model
        halves = build_halves(model, header.task, seed=0, pretrained=False)
        client = _frozen_network(halves, header, path.parent) if header.frozen else halves.client
    except HealSplitError as error:
        raise HealSplitError(f"Cannot rebuild the model in {path}. {error}") from error
    try:
        load_as_current(_joined(halves).eval(), tensors)
    except RuntimeError as error:
        raise HealSplitError(
            f"The weights in {path} do not fit the model {header.model.model}. If its code has changed "
            f"since training, restore it. {error}"
        ) from error
    return replace(halves, client=client, learned_from=header.learned_from), header.task


def _frozen_network(halves: Halves, header: Header, run: Path) -> nn.Module:
    if not halves.frozen:
        raise HealSplitError("Its client half was frozen, and no longer is. Restore its code.")
    if halves.frozen.digest != header.frozen:
        try:
            halves.frozen.network.load_state_dict(load_file(run / BACKBONE / WEIGHTS))
        except (OSError, RuntimeError, SafetensorError) as error:
            raise HealSplitError(
                f"Its frozen weights have changed, and {run / BACKBONE} has none that fit."
            ) from error
    return halves.frozen.network


def _tensors(module: nn.Module) -> Weights:
    """Copies, because safetensors refuses tied and strided tensors."""
    state = module.state_dict()
    return {key: value.cpu().clone(memory_format=torch.contiguous_format) for key, value in state.items()}


def _joined(halves: Halves) -> nn.Module:
    return nn.ModuleDict({"client": halves.client, "server": halves.server})


def read_model(path: Path) -> tuple[Header, Weights]:
    if not path.is_file():
        raise HealSplitError(
            f"There is no model file at {path}. Check the path, and that the run finished a round."
        )
    try:
        with safe_open(path, framework="pt") as file:
            header = migrations.model_header(json.loads(file.metadata()[_METADATA_KEY]), path)
            return Header.model_validate(header), {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise HealSplitError(
            f"{path} is damaged or is not a HealSplit model ({error}). Restore it or train again."
        ) from error
