"""The contents of the Flower messages between the ServerApp and a client."""

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from pydantic import BaseModel, Field

from healsplit_flwr.config import AttackSettings, ClientSettings, DefenseSettings
from healsplit_flwr.config.hosts import Release
from healsplit_flwr.config.privacy import Allowance
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.release import RELEASE, mismatch
from healsplit_flwr.types import Task, Weights

ARRAYS, METRICS, EXAMPLES = "arrays", "metrics", "num-examples"
TRUTH = "truth"
"""In a simulated attacker's reply: which samples it poisoned. No strategy receives it."""
EFFORT = "effort"
"""In a simulated client's reply: where it ran, and for how long. No strategy receives it either."""
FINDINGS = "findings"
CHANGED = "changed"
"""An empty record in a site's reply: its data is not what the run began with. No strategy receives it."""
POLICY, ANSWER = "query.policy", "policy"
"""First of all in a deployed run: the message, and the record of its reply, which holds a `Consent`."""
DESCRIBE, SUMMARY = "query.describe", "summary"
"""Before a run on tables or tensors: the message, and the record of its reply."""
LINK, ROUND_TRIP = "query.link", "round-trip-ms"
"""Before a deployed run: the message, and the metric of its reply."""
AUDIT, FETCH = "query.audit", "query.findings"
"""The types of the two messages at a run's end."""


class Order(BaseModel):
    """What a client needs for one round, besides its half."""

    round: int
    client: str
    token: str
    timeout: float
    proximal_mu: float
    settings: ClientSettings
    task: Task
    mode: str = "STREAMING"
    frozen: str = ""
    """The hash of a frozen client half."""
    window: int = Field(default=1, ge=1)
    """Batches in flight."""


class Role(BaseModel):
    """What a simulation adds to an order. A deployed site reads all of this from its own file."""

    main_server: str
    shard: int
    attack: AttackSettings = AttackSettings(attack="none")
    colluders: tuple[int, ...] = ()
    defense: DefenseSettings = DefenseSettings()


class Run(BaseModel):
    """What keeps a client from being scored on samples that it has trained on."""

    id: str = ""
    """A deployed site keeps its own ledger under this. The rest is for simulated clients."""
    digest: str = ""
    """Of the data as the ServerApp has read it."""
    unscored: tuple[int, ...] = ()
    folder: str = ""
    """Under `release = "sums"`, the run's folder, in which they keep their privacy ledgers."""
    privacy: Allowance = Allowance()


class Consent(BaseModel):
    """What a site says to a run's settings. It follows from the site's file, and not from its data."""

    release: Release
    refuses: list[str]


def attach(content: RecordDict, part: Order | Role | Run) -> None:
    content[type(part).__name__.lower()] = ConfigRecord({"json": part.model_dump_json(), "release": RELEASE})


def read_order(content: RecordDict) -> tuple[Order, Role | None]:
    records = content.config_records
    if reason := mismatch("this site", "the coordinator", records["order"].get("release")):
        raise HealSplitError(reason)
    role = Role.model_validate_json(str(records["role"]["json"])) if "role" in records else None
    return Order.model_validate_json(str(records["order"]["json"])), role


def read_run(content: RecordDict) -> Run:
    records = content.config_records
    return Run.model_validate_json(str(records["run"]["json"])) if "run" in records else Run()


def to_record(weights: Weights) -> ArrayRecord:
    return ArrayRecord({name: Array(value.detach().contiguous().numpy()) for name, value in weights.items()})


def to_weights(record: ArrayRecord) -> Weights:
    return {name: torch.from_numpy(np.asarray(array.numpy())) for name, array in record.items()}
