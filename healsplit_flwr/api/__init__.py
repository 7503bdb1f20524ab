"""Runs from Python."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from healsplit_flwr.api.in_memory import is_in_memory, stored_data, value_types
from healsplit_flwr.api.result import RunResult
from healsplit_flwr.api.value_types import TYPES, restored
from healsplit_flwr.config import load_settings
from healsplit_flwr.config.keywords import plain_settings
from healsplit_flwr.config.sources import read_toml
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.report import terminal
from healsplit_flwr.report.cautions import NO_BETTER_THAN_CHANCE
from healsplit_flwr.runs.findings import read_findings
from healsplit_flwr.runtime.audit import audit_data
from healsplit_flwr.runtime.launch import launch, require_sound
from healsplit_flwr.support.environment import environment_kept
from healsplit_flwr.support.paths import user_path
from healsplit_flwr.support.plugins import being_imported, forget_files
from healsplit_flwr.support.references import lasting_reference

__all__ = ["RunResult", "audit", "open_run", "run"]


def run(
    config: str | PathLike[str] | None = None,
    *,
    resume: str | PathLike[str] | None = None,
    deployment: str | PathLike[str] | None = None,
    progress: bool = True,
    **settings: Any,
) -> RunResult:
    """Train a split model as `healsplit run` does. Keywords override the settings in the file `config`."""
    if plugin := being_imported.get():  # Each process of the run would otherwise start another run.
        raise HealSplitError(
            f'{plugin} calls run() when it is imported. Put that call under `if __name__ == "__main__":`.'
        )
    forget_files()
    layers = [read_toml(Path(config)) if config else {}]
    data = settings.pop("dataset") if is_in_memory(settings.get("dataset")) else None
    layers.append(plain_settings(settings, lasting_reference))
    files = {TYPES: _store(data, layers)} if data is not None else {}
    with environment_kept():
        folder = launch(
            layers, resume=_path(resume), deployment=_path(deployment), progress=progress, files=files
        )
    require_sound(folder)
    if progress and (folder.summary() or {})["no_better_than_chance"]:
        terminal.warn([NO_BETTER_THAN_CHANCE])
    return RunResult(folder.path)


def audit(
    data: str | PathLike[str] | pd.DataFrame | tuple[Any, Any] | Mapping[str, Any],
    *,
    out: str | PathLike[str] | None = None,
    model: str | PathLike[str] | None = None,
    image_size: int | None = None,
    sites: bool = True,
    progress: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Do what `healsplit audit` does, and return the findings."""
    name, layers = None if model is None else str(model), [plain_settings(settings, lasting_reference)]
    types = {}
    if not isinstance(data, str | PathLike):
        types = _store(data, layers)
        if (stored := layers.pop())["dataset"] == "arrays":
            raise HealSplitError("Of arrays, an audit takes only rows of floats. Give images as files.")
        data = str(stored["data-dir"])
    with environment_kept():
        folder, _ = audit_data(
            user_path(data),
            layers,
            out=_path(out),
            model=name,
            image_size=image_size,
            sites=sites,
            progress=progress,
        )
    return restored(read_findings(folder), types)


def open_run(folder: str | PathLike[str]) -> RunResult:
    """Read a finished run."""
    return RunResult(user_path(folder))


def _store(data: Any, layers: list[dict[str, Any]]) -> dict[str, Any]:
    """Add the layer of settings that reads `data`, and return the types of its labels and names."""
    columns = load_settings(*layers).columns
    layers.append(stored_data(data, label=columns.label, text=columns.text))
    return value_types(data, label=columns.label, named=bool(columns.id))


def _path(value: str | PathLike[str] | None) -> Path | None:
    return None if value is None else user_path(value)
