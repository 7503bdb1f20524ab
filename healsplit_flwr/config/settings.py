"""All settings of a run, and the views that clients and the main server receive."""

import math
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from healsplit_flwr.config.base import LONGEST_SECONDS, Group, Options, later
from healsplit_flwr.config.groups import AttackSettings, DataSettings, ModelSettings, TrainingSettings
from healsplit_flwr.config.server import DefenseSettings, Limits
from healsplit_flwr.support.plugins import is_reference
from healsplit_flwr.support.seeding import derive_seed

WIDEST_WINDOW = 256
_NARROWEST_LINK = 0.01
_MODELS = {"text": "sentence-transformers/all-MiniLM-L6-v2", "table": "mlp"}


def is_own_data(dataset: str) -> bool:
    return dataset in ("folder", "manifest", "text", "table", "arrays") or is_reference(dataset)


class ClientSettings(TrainingSettings, ModelSettings, DataSettings):
    """What a client is told: nothing of any attack, and a seed that does not reveal the server's."""


class MainServerSettings(TrainingSettings, ModelSettings):
    """What the main server is told: nothing of the data's owners or of any attack."""

    seed: int
    defense: DefenseSettings


class RaySettings(Group):
    """Where simulated clients run. None of this changes a result."""

    address: str = ""
    main_server_host: str = "127.0.0.1"
    workers: int = Field(default=0, ge=0, le=1024)
    gpu_fraction: float = Field(default=0.1, ge=0, le=1)


class Link(Group):
    """The network between each simulated client and the main server."""

    round_trip_ms: float = Field(default=0.0, ge=0, le=2000)
    mbit_per_second: float = Field(default=0.0, ge=0)

    @field_validator("mbit_per_second")
    @classmethod
    def _carries_something(cls, value: float) -> float:
        if 0 < value < _NARROWEST_LINK:
            raise ValueError(f"expected at least {_NARROWEST_LINK}, or 0 for no limit")
        return value

    @property
    def description(self) -> str:
        bandwidth = f" and {self.mbit_per_second:g} Mbit/s" if self.mbit_per_second else ""
        return f"{self.round_trip_ms:g} ms{bandwidth}" if self.round_trip_ms or bandwidth else "loopback"

    @property
    def bytes_per_second(self) -> float:
        return self.mbit_per_second * 1e6 / 8 or math.inf


class FederationSettings(TrainingSettings, ModelSettings, DataSettings):
    """What a strategy is told: everything but the attack."""

    rounds: int = Field(default=20, ge=1)
    schedule: Literal["constant", "cosine"] = later("constant")
    start_from: str = later("")
    findings: Literal["share", "withhold", "off"] = later("share")
    tensorboard: bool = later(False)
    participation: float = Field(default=1.0, gt=0, le=1)
    strategy: str = "healsplit"
    strategy_options: Options = Field(default_factory=dict)
    aggregation: Literal["joint", "per-half"] = "joint"
    evaluation: Literal["central", "federated"] = "central"
    evaluation_interval: int = Field(default=1, ge=1)
    round_timeout: float = Field(default=3600.0, gt=0, le=LONGEST_SECONDS)
    quorum: float = Field(default=0.5, gt=0, le=1)
    min_clients: int = later(1, ge=1)
    window: int = later(0, ge=0, le=WIDEST_WINDOW)
    link: Link = later(Link())
    out: str = ""
    root_dir: str = ""
    defense: DefenseSettings = DefenseSettings()
    limits: Limits = Limits()
    ray: RaySettings = RaySettings()

    @property
    def uses_root(self) -> bool:
        return self.strategy == "fltrust" or (
            self.defense.trust == "root" and self.strategy.startswith("healsplit")
        )

    def rate_in(self, server_round: int) -> float:
        """The learning rate of a round, counted from 1."""
        done = min(server_round - 1, self.rounds - 1) / self.rounds
        return self.learning_rate * ((1 + math.cos(math.pi * done)) / 2 if self.schedule == "cosine" else 1)

    def for_clients(self, server_round: int = 1) -> ClientSettings:
        root_samples = self.root_samples if self.uses_root and not self.root_dir else 0
        return self.only(
            ClientSettings,
            seed=derive_seed(self.seed, "clients"),
            root_samples=root_samples,
            # Ray hides the GPUs from a client that reserves no part of one.
            device="auto" if self.device == "cuda" and not self.ray.gpu_fraction else self.device,
            learning_rate=self.rate_in(server_round),
        )

    def for_main_server(self) -> MainServerSettings:
        changes = {"healer": "resample"} if self.strategy == "healsplit-resample" else {}
        defense = self.defense.only(DefenseSettings, **changes)
        return self.only(MainServerSettings, seed=derive_seed(self.seed, "main server"), defense=defense)

    def participants(self, clients: int) -> int:
        """How many of `clients` are invited to a round."""
        return max(1, round(self.participation * clients))


class Settings(AttackSettings, FederationSettings):
    """Every setting of a run."""

    @model_validator(mode="before")
    @classmethod
    def _follow_the_data(cls, values: Any) -> Any:
        """Only a benchmark is attacked without being asked, and each kind of input has its own model."""
        if not isinstance(values, dict):
            return values
        dataset, defaults = (
            str(values.get("dataset")),
            {key: cls.model_fields[key].default for key in ("attack", "model")},
        )
        if values.get("attack", "auto") == "auto":
            values = values | {"attack": "none" if is_own_data(dataset) else defaults["attack"]}
        if dataset in _MODELS and values.get("model", defaults["model"]) == defaults["model"]:
            values = values | {"model": _MODELS[dataset]}
        return values
