"""Starting from an earlier run's model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from healsplit_flwr.config.groups import ModelSettings
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.base import Halves
from healsplit_flwr.models.build import build_halves
from healsplit_flwr.models.store import read_model
from healsplit_flwr.types import Task


def model_file(start_from: str) -> Path:
    path = Path(start_from)
    return path / "model.safetensors" if path.is_dir() else path


def inherited_settings(start_from: str) -> dict[str, Any]:
    """What a new run takes over, unless it says otherwise."""
    header = read_model(model_file(start_from))[0]
    task = header.task
    images = {"image-size": task.size, "channels": task.channels, "gray-bits": task.gray_bits}
    return header.model.model_dump() | (images if task.kind == "image" else {})


def warm_start(halves: Halves, settings: ModelSettings, task: Task, path: Path) -> None:
    """Load the earlier weights into `halves`. A class keeps its outputs by name; a new one starts afresh."""
    header, stored = read_model(path)
    # What follows the classes shows in a model that has one more.
    wider = build_halves(settings, replace(task, classes=(*task.classes, "")), 0, pretrained=False)
    kept = [name for name in task.classes if name in header.task.classes]
    new, old = ([classes.index(name) for name in kept] for classes in (task.classes, header.task.classes))
    state, other = (
        each.client.state_dict(prefix="client.") | each.server.state_dict(prefix="server.")
        for each in (halves, wider)
    )
    # A backbone that was frozen is not in the file, and starts from the same pretrained weights again.
    lacking = {
        key for key in state.keys() - stored.keys() if not (header.frozen and key.startswith("client."))
    }
    misfits = sorted(lacking | (stored.keys() - state.keys()))
    if header.task.backbone != task.backbone or (halves.frozen and halves.frozen.digest != header.frozen):
        misfits.append("the backbone")
    for key in sorted(stored.keys() & state.keys()):
        shape, by_class = state[key].shape, state[key].shape[:1] != other[key].shape[:1]
        if stored[key].shape != ((len(header.task.classes), *shape[1:]) if by_class else shape):
            misfits.append(key)
        elif by_class:
            state[key][new] = stored[key][old]
        else:
            state[key].copy_(stored[key])
    if misfits:
        same = ", ".join(f"{key} = {value!r}" for key, value in inherited_settings(str(path)).items())
        raise HealSplitError(f"The model in {path} differs from this run's in {misfits[0]}. It has {same}.")
