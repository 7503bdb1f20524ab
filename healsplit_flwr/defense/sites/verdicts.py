"""The one place where what a round found out about a client becomes a verdict."""

from dataclasses import dataclass, replace

from torch import Tensor

from healsplit_flwr.defense.screening.submission import Submission
from healsplit_flwr.types import Outcome, Verdict


@dataclass
class Assessment:
    """One client's round. Each step of the defense fills in its part."""

    suspect: bool = False
    remark: str = ""
    """Why it is a suspect, or what else its verdict should say."""
    flagged: tuple[int, ...] = ()
    corrupt: int = 0
    """How many of those are corrupt."""
    allowance: float = 1.0
    """How many median clients' samples it counts for."""
    healed: bool = False
    """Whether there is a record to train on in place of its own."""
    relabeled: tuple[int, ...] = ()
    replica_fault: str | None = None

    def note(self, submission: Submission, flagged: Tensor | None = None) -> None:
        """Enter what became of the samples. `flagged` masks what a replay leaves out, if there is one."""
        repairs = submission.repairs
        corrupt = ~repairs.kept if flagged is None else ~submission.sound
        flagged = corrupt | repairs.doubted if flagged is None else flagged
        self.corrupt, self.flagged = int(corrupt.sum()), _rows(flagged)
        self.relabeled = _rows((repairs.labels != submission.sent.labels) & ~flagged)

    @property
    def verdict(self) -> Verdict:
        outcome: Outcome = "repaired" if self.flagged or self.relabeled else "kept"
        outcome = "healed" if self.healed else "excluded" if self.suspect else outcome
        reasons = [self.remark]
        if not self.suspect:
            counts = {
                "labels were corrected": len(self.relabeled),
                "corrupt samples were left out": self.corrupt,
                "samples were discounted for a doubtful label": len(self.flagged) - self.corrupt,
            }
            reasons += [f"{count} {what}" for what, count in counts.items() if count]
        verdict = Verdict(outcome, "; ".join(filter(None, reasons)), self.flagged, self.relabeled)
        return verdict if self.replica_fault is None else rejected(verdict, "replica", self.replica_fault)


def rejected(verdict: Verdict, part: str, fault: str) -> Verdict:
    """The verdict on a client once a guard has turned away its replica or its client half."""
    reason = "; ".join(filter(None, [verdict.reason, f"its {part} is {fault}"]))
    return replace(verdict, outcome="excluded", reason=reason)


def _rows(mask: Tensor) -> tuple[int, ...]:
    return tuple(mask.nonzero()[:, 0].tolist())
