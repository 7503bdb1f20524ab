"""What one round of the defense comes to."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from healsplit_flwr.defense.screening.submission import Submission
from healsplit_flwr.defense.sites.flagging import Detection
from healsplit_flwr.defense.sites.verdicts import Assessment
from healsplit_flwr.support.majority import has_majority
from healsplit_flwr.types import Record, Verdict


@dataclass
class Healing:
    verdicts: dict[str, Verdict]
    allowances: dict[str, float]
    """How many median clients' samples each client counts for."""
    records: dict[str, Record] = field(default_factory=dict)
    """For each client whose replica must be trained again, what to train on in place of what it sent."""
    substitutes: dict[str, int] = field(default_factory=dict)
    """How many samples of each such record are substitutes."""
    metrics: dict[str, float] = field(default_factory=dict)
    networks_changed: bool = False
    detection: Detection | None = None
    camps: list[list[str]] = field(default_factory=list)
    """If the clients split into groups that label alike samples differently: those, largest first."""
    cases: dict[str, Assessment] = field(default_factory=dict)
    submissions: dict[str, Submission] = field(default_factory=dict)

    @property
    def deadlocked(self) -> bool:
        """Between equal camps the peers' word is worth nothing, so nobody is corrected or suspected on it."""
        return bool(self.camps) and not has_majority(self.camps)


def conclude(healing: Healing) -> Healing:
    healing.verdicts = {name: case.verdict for name, case in healing.cases.items()}
    healing.allowances = {name: case.allowance for name, case in healing.cases.items()}
    return healing


@contextmanager
def timing(healing: Healing, step: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    healing.metrics[f"seconds.{step}"] = time.perf_counter() - started
