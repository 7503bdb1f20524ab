"""All settings of a run, and the views that clients and the main server receive."""

import math
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from healsplit_flwr.config.base import LONGEST_SECONDS, Group, Options
from healsplit_flwr.config.groups import AttackSettings, DataSettings, ModelSettings, TrainingSettings
from healsplit_flwr.config.privacy import Privacy
from healsplit_flwr.config.server import DefenseSettings, Limits
from healsplit_flwr.support.plugins import is_reference
from healsplit_flwr.support.seeding import derive_seed

WIDEST_WINDOW = 256
_NARROWEST_LINK = 0.01
_MODELS = {"text": "sentence-transformers/all-MiniLM-L6-v2", "table": "tabular"}
_RATES = dict.fromkeys(("resnet18", "resnet152", "vgg16"), 1e-4)
"""At a higher rate, these models' client halves drift so far apart that attackers do not stand out."""


def is_own_data(dataset: str) -> bool:
    return dataset in ("folder", "manifest", "text", "table", "arrays") or is_reference(dataset)


class ClientSettings(TrainingSettings, ModelSettings, DataSettings):
    """What a client is told: nothing of any attack, and a seed that does not reveal the server's."""


class MainServerSettings(TrainingSettings, ModelSettings):
    """What the main server is told: nothing of the data's owners or of any attack."""

    seed: int
    defense: DefenseSettings
    warm_start: bool = False
    """Whether the run began with an earlier model, which a refit must not replace."""
    positive_class: str = ""


class RaySettings(Group):
    """Where simulated clients and their replicas run. None of this changes a result."""

    address: str = ""
    """The `host:port` of an existing Ray cluster."""
    main_server_host: str = "127.0.0.1"
    """This machine's address, for that cluster's nodes."""
    workers: int = Field(default=0, ge=0, le=1024)
    """Clients that train at once; 0 is one for each core."""
    holders: int = Field(default=0, ge=0, le=1024)
    """Ray actors that hold the replicas; 0 is one for each node of a cluster, or each of several GPUs."""
    gpu_fraction: float = Field(default=0.1, ge=0, le=1)
    """The part of a GPU that each reserves; 0 keeps clients on CPUs."""


class Link(Group):
    """The network between each simulated client and the main server."""

    round_trip_ms: float = Field(default=0.0, ge=0, le=2000)
    """A simulated client's delay to the main server and back."""
    mbit_per_second: float = Field(default=0.0, ge=0)
    """Its bandwidth each way; 0 is no limit."""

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
    """Rounds to play."""
    schedule: Literal["constant", "cosine"] = "constant"
    """`cosine` lowers the learning rate towards 0."""
    start_from: str = ""
    """An earlier run, whose model this one starts from."""
    findings: Literal["share", "withhold", "off"] = "share"
    """`share` them with the sites, `withhold` them, or turn the audit `off`."""
    tensorboard: bool = False
    """Also log to TensorBoard; needs the extra `tensorboard`."""
    participation: float = Field(default=1.0, gt=0, le=1)
    """The share of clients invited to a round."""
    strategy: str = "healsplit"
    """A strategy from `healsplit list`, or `file.py:Class`."""
    strategy_options: Options = Field(default_factory=dict)
    """Its options."""
    aggregation: Literal["joint", "per-half"] = "joint"
    """A baseline sees one `joint` model, or each half on its own (`per-half`)."""
    evaluation: Literal["central", "federated"] = "central"
    """On the coordinator's test data, or `federated` on the clients'."""
    evaluation_interval: int = Field(default=1, ge=1)
    """Score every so many rounds, and the last."""
    positive_class: str = ""
    """Of two classes, the one to find; by default `1`, `yes`, `true` or `positive`, or else the rarer."""
    round_timeout: float = Field(default=3600.0, gt=0, le=LONGEST_SECONDS)
    """Seconds after which an unfinished client loses the round."""
    quorum: float = Field(default=0.5, gt=0, le=1)
    """The share of the invited that must finish, or the round is played again."""
    min_clients: int = Field(default=1, ge=1)
    """The fewest that must finish; the defense needs 3."""
    window: int = Field(default=0, ge=0, le=WIDEST_WINDOW)
    """Batches in flight, up to 256; 0 suits each link."""
    link: Link = Link()
    out: str = ""
    """The run folder; by default a new one under `runs/`."""
    root_dir: str = ""
    """Class folders or a manifest with the root, in place of `root-samples`."""
    privacy: Privacy = Privacy()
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
        return self.only(
            MainServerSettings,
            seed=derive_seed(self.seed, "main server"),
            defense=defense,
            warm_start=bool(self.start_from),
        )

    def participants(self, clients: int) -> int:
        """How many of `clients` are invited to a round."""
        return max(1, round(self.participation * clients))


class Settings(AttackSettings, FederationSettings):
    """Every setting of a run."""

    @model_validator(mode="before")
    @classmethod
    def _follow_the_data(cls, values: Any) -> Any:
        """Only a benchmark is attacked without being asked, and input and model bring their own defaults."""
        if not isinstance(values, dict):
            return values
        dataset = str(values.get("dataset"))
        defaults = {key: cls.model_fields[key].default for key in ("attack", "model")}
        if values.get("attack", "auto") == "auto":
            values = values | {"attack": "none" if is_own_data(dataset) else defaults["attack"]}
        if dataset in _MODELS and values.get("model", defaults["model"]) == defaults["model"]:
            values = values | {"model": _MODELS[dataset]}
        if dataset == "table" and values.get("release") == "sums" and values["model"] == _MODELS[dataset]:
            values = values | {"model": "linear"}
        if values.get("learning-rate", values.get("learning_rate", "auto")) == "auto":
            rate = values.get("optimizer", "adam") == "adam" and _RATES.get(str(values.get("model")))
            values = {key: value for key, value in values.items() if key.replace("_", "-") != "learning-rate"}
            values |= {"learning-rate": rate} if rate else {}
        return values
