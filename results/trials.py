"""A trial is one row of measured.csv: a run, or another tool on the same data."""

import re
from pathlib import Path
from typing import NamedTuple

from healsplit_flwr.config import Settings, load_settings
from healsplit_flwr.config.sources import parse_assignment

_SMALL = "samples-per-round=512 findings=off evaluation-interval=3"
_DINO = "model=facebook/dinov2-small image-size=98"
DATA = {
    "mnist": (".", f"dataset=mnist {_SMALL}"),
    "fashion": (".", f"dataset=fashion-mnist {_SMALL}"),
    "cifar10": (".", f"dataset=cifar10 {_SMALL}"),
    "digits": ("", f"dataset=mnist-5k {_SMALL} samples-per-round=256 clients=5 rounds=8"),
    "clothing-300": ("clothing-300.csv", f"dataset=manifest {_DINO} clients=5"),
    "clothing-600": ("clothing-600.csv", f"dataset=manifest {_DINO} clients=5"),
    "clothing": ("clothing", f"dataset=folder {_DINO}"),
    "cifar10n-6k": ("cifar10/worst-6k.csv", f"dataset=manifest {_DINO}"),
    "cifar10-6k": ("cifar10/clean-6k.csv", f"dataset=manifest {_DINO}"),
    "cifar10n-98": ("cifar10/worst.csv", f"dataset=manifest {_DINO}"),
    "cifar10n": ("cifar10/worst.csv", "dataset=manifest model=google/vit-base-patch32-224-in21k"),
    "banking77": ("banking77", "dataset=text columns.label=category"),
    "heart": ("heart.csv", "dataset=table partition=site"),
    "adult": ("adult.csv", "dataset=table"),
    "rare": ("rare.csv", "dataset=table clients=4"),
}
"""Each one's place in the data folder, and its settings."""


class Trial(NamedTuple):
    data: str
    changes: str
    """Settings as `key=value`, with spaces between them."""
    seed: int
    peer: str = ""
    """The other tool, if it is one."""

    @property
    def is_baseline(self) -> bool:
        """A baseline may keep its best round on validation data. HealSplit always keeps its last."""
        return bool(re.search(r"\bstrategy=(?!healsplit)", self.changes))

    def settings(self, data_folder: Path, device: str = "cpu") -> Settings:
        place, own = DATA[self.data]
        scoring = "" if self.is_baseline else "evaluation-interval=20"
        layers = map(parse_assignment, f"attack=none {own} {scoring} {self.changes}".split())
        where = {"data-dir": str(data_folder / place)} if place else {}
        return load_settings(*layers, where | {"seed": self.seed, "device": device})
