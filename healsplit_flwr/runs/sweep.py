"""A sweep: a grid of settings, and a folder with one run for each of its cells."""

import hashlib
import itertools
import json
import math
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from healsplit_flwr.config import Settings, load_settings
from healsplit_flwr.config.sources import every_value, flatten, read_toml
from healsplit_flwr.errors import HealSplitError, unknown_name
from healsplit_flwr.runs import migrations
from healsplit_flwr.runs.folder import RunFolder, fresh_path

MOST_CELLS = 10_000
_TABLES = ("settings", "profiles", "grid")


@dataclass(frozen=True)
class Cell:
    settings: Settings
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Those of its sweep, where they differ from today's."""

    @cached_property
    def name(self) -> str:
        """Changes with any setting that affects the result, so an edited grid never picks up a stale one."""
        values, usual = every_value(self.settings), every_value(Settings())
        unchosen = {key: usual[key] for key, value in self.defaults.items() if values[key] == value}
        settings = load_settings(self.settings.model_dump(), unchosen) if unchosen else self.settings
        chosen = settings.model_dump(exclude_defaults=True, exclude={"ray"})
        digest = hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()[:10]
        parts = (
            name.rpartition(":")[2] for name in (self.settings.strategy, *self.settings.attack.split("+"))
        )
        return re.sub(r"[^\w.-]", "-", "_".join(parts))[:80] + f"_{digest}"


def read_grid(
    path: Path,
    profile: str | None,
    overrides: Sequence[Mapping[str, Any]] = (),
    *,
    load: Callable[..., Settings] = load_settings,
    defaults: Mapping[str, Any] | None = None,
) -> list[Cell]:
    """Expand each `[[grid]]` table into the product of its lists. Seeds vary slowest."""
    content = read_toml(path)
    for key in content.keys() - set(_TABLES):
        raise unknown_name(f"table in {path}", key, _TABLES)
    base, profiles, grids = content.get("settings", {}), content.get("profiles", {}), content.get("grid", [])
    grids = [grids] if isinstance(grids, dict) else grids
    if not grids or not isinstance(grids, list) or not isinstance(profiles, dict):
        raise HealSplitError(f"{path} needs a [[grid]] table, and any profile as [profiles.NAME].")
    if not all(isinstance(table, dict) for table in (base, *profiles.values(), *grids)):
        raise HealSplitError(f"In {path}, settings, each profile and each grid must be a table.")
    if profile and profile not in profiles:
        raise unknown_name("profile", profile, profiles)
    chosen: dict[str, Any] = profiles[profile] if profile else next(iter(profiles.values()), {})
    cells: dict[str, Cell] = {}
    by_dataset = (usual := dict(defaults or {})).pop("by-dataset", {})
    for grid in grids:
        axes = {
            key.replace("_", "-"): value if isinstance(value, list) else [value]
            for key, value in flatten(grid)
        }
        if not 0 < (size := math.prod(map(len, axes.values()))) <= MOST_CELLS - len(cells):
            raise HealSplitError(
                f"A grid of {path} has {size:,} cells. A sweep may have 1 to {MOST_CELLS:,}."
            )
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            settings = load(usual, *(layers := (base, chosen, point, *overrides, {"out": ""})))
            if own := by_dataset.get(settings.dataset):
                settings = load(usual, own, *layers)
            cell = Cell(settings, usual)
            cells.setdefault(cell.name, cell)
    return sorted(cells.values(), key=lambda cell: cell.settings.seed)


def select(cells: Sequence[Cell], filters: Sequence[str]) -> list[Cell]:
    """Keep the cells that pass every filter. `key=a,b` asks for one of those values."""
    chosen = [(cell, every_value(cell.settings)) for cell in cells]
    keys = {key for _, values in chosen for key in values}
    for text in filters:
        name, _, listed = text.partition("=")
        if (key := name.strip().replace("_", "-")) not in keys:
            raise unknown_name("setting", name, keys)
        wanted = [every_value(load_settings({key: value}))[key] for value in listed.split(",")]
        chosen = [(cell, values) for cell, values in chosen if values.get(key) in wanted]
        if not chosen:
            raise HealSplitError(f"No cell is left after --only {text}.")
    return [cell for cell, _ in chosen]


@dataclass(frozen=True)
class SweepFolder:
    path: Path
    names: list[str]
    defaults: dict[str, Any] = field(default_factory=dict)
    """Those that it began with, where they differ from today's."""

    @classmethod
    def prepare(cls, path: Path, cells: Sequence[Cell], *, grid: Sequence[Cell] = ()) -> "SweepFolder":
        """Create the sweep, or add `cells` to it. Its other cells stay listed if they are in `grid`."""
        sweep = cls.open(path) if (path / "sweep.json").exists() else cls(fresh_path(str(path)), [])
        listed = {cell.name for cell in cells} | {found.name for found in sweep.path.glob("cells/*")}
        sweep = replace(sweep, names=[cell.name for cell in grid or cells if cell.name in listed])
        header = {"format": migrations.FORMATS["sweep"], "defaults": sweep.defaults, "cells": sweep.names}
        RunFolder(sweep.path).write_json("sweep.json", header)
        with RunFolder(sweep.path).locked(wait=600):
            for cell in cells:
                folder = sweep.cell(cell.name)
                settings = cell.settings
                if not (folder.path / "run.json").exists():
                    shutil.rmtree(folder.path, ignore_errors=True)  # Its creation was interrupted.
                    RunFolder.create(settings.only(Settings, out=str(folder.path)))
                elif folder.settings().only(Settings, out="", **_incidental(settings)) != settings:
                    raise HealSplitError(f"{folder.path} was run with other defaults. Choose another --out.")
                folder.error_file.unlink(missing_ok=True)
        return sweep

    @classmethod
    def open(cls, path: Path) -> "SweepFolder":
        path = path.expanduser().resolve()
        header = migrations.sweep_header(RunFolder(path).read_json("sweep.json") or {}, path)
        return cls(path, header["cells"], header["defaults"])

    def cell(self, name: str) -> RunFolder:
        return RunFolder(self.path / "cells" / name)

    def cells(self) -> list[RunFolder]:
        return list(map(self.cell, self.names))


def _incidental(settings: Settings) -> dict[str, Any]:
    """A stored cell may differ in these. A run on sums sets its own number of rounds."""
    own = {"rounds": settings.rounds} if settings.sends_sums else {}
    return {"ray": settings.ray, "nested_classes": settings.nested_classes, **own}
