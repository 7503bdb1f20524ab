"""One round as it passes through the defense's steps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from torch import nn

from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.defense.graph.scoring import RoundScores
from healsplit_flwr.defense.healing import Healing
from healsplit_flwr.defense.history import History
from healsplit_flwr.defense.plugins import Detector
from healsplit_flwr.defense.sites.judge import Suspicion
from healsplit_flwr.defense.sites.trust import Trust
from healsplit_flwr.types import Deposit, Record


@dataclass
class Round:
    settings: DefenseSettings
    classes: int
    history: History
    detector: Detector | None
    server_half: nn.Module
    root_views: Sequence[Record]
    deposits: Mapping[str, Deposit] | None
    """All of each site's samples, where they are at hand."""
    run_seed: int
    seed: int
    healing: Healing
    """What the steps fill in for the caller."""
    trust: Trust
    suspects: dict[str, Suspicion] = field(default_factory=dict)
    scores: RoundScores = field(init=False)

    @property
    def records(self) -> dict[str, Record]:
        """Under the labels that were trained on."""
        return {name: submission.record for name, submission in self.healing.submissions.items()}


Step = Callable[[Round], None]
