"""A sweep: a grid of settings, and a folder with one run for each of its cells."""

import hashlib
import itertools
import json
import math
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from healsplit_flwr.atomic import write_atomically
from healsplit_flwr.config import Settings, load_settings
from healsplit_flwr.config.sources import flatten, read_toml
from healsplit_flwr.errors import HealSplitError, unknown_name
from healsplit_flwr.reporting.folder import RunFolder, fresh_path

FORMAT = 1
MOST_CELLS = 10_000
_TABLES = ("settings", "profiles", "grid")


@dataclass(frozen=True)
class Cell:
    axes: dict[str, Any]
    """The settings that its `[[grid]]` table gives."""
    settings: Settings

    @property
    def name(self) -> str:
        """Changes with any setting, so that an edited grid never picks up a stale result."""
        digest = hashlib.sha256(json.dumps(self.settings.model_dump(), sort_keys=True).encode()).hexdigest()[
            :10
        ]
        parts = (
            name.rpartition(":")[2] for name in (self.settings.strategy, *self.settings.attack.split("+"))
        )
        return re.sub(r"[^\w.-]", "-", "_".join(parts))[:80] + f"_{digest}"


def read_grid(path: Path, profile: str | None, overrides: Sequence[Mapping[str, Any]] = ()) -> list[Cell]:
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
            cell = Cell(point, load_settings(base, chosen, point, *overrides, {"out": ""}))
            cells.setdefault(cell.name, cell)
    return sorted(cells.values(), key=lambda cell: cell.settings.seed)


@dataclass(frozen=True)
class SweepFolder:
    path: Path
    axes: dict[str, dict[str, Any]]
    """By the name of each cell."""

    @classmethod
    def prepare(cls, path: Path, cells: Sequence[Cell]) -> "SweepFolder":
        """Create the sweep, or add the missing cells to one that exists. No result is ever removed."""
        path = cls.open(path).path if (path / "sweep.json").exists() else fresh_path(str(path))
        sweep = cls(path, {cell.name: cell.axes for cell in cells})
        write_atomically(
            path / "sweep.json", json.dumps({"format": FORMAT, "cells": sweep.axes}, indent=1).encode()
        )
        for cell, folder in zip(cells, sweep.cells(), strict=True):
            if not (folder.path / "run.json").exists():
                shutil.rmtree(folder.path, ignore_errors=True)  # Its creation was interrupted.
                RunFolder.create(cell.settings.only(Settings, out=str(folder.path)))
            folder.error_file.unlink(missing_ok=True)
        return sweep

    @classmethod
    def open(cls, path: Path) -> "SweepFolder":
        path = path.expanduser().resolve()
        header = RunFolder(path).read_json("sweep.json") or {}
        if header.get("format") != FORMAT:
            raise HealSplitError(
                f"{path} has sweep format {header.get('format')}; this release reads format {FORMAT}."
            )
        return cls(path, header["cells"])

    def cells(self) -> list[RunFolder]:
        return [RunFolder(self.path / "cells" / name) for name in self.axes]
