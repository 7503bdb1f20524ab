"""The one place where what a round found out about a client becomes a verdict."""

from dataclasses import dataclass, replace

from healsplit_flwr.types import Outcome, Verdict


@dataclass
class Case:
    """One client's round. Each step of the defense fills in its part."""

    suspect: bool = False
    remark: str = ""
    """Why it is a suspect, or what else its verdict should say."""
    flagged: tuple[int, ...] = ()
    allowance: float = 1.0
    """How many median clients' samples it counts for."""
    healed: bool = False
    """Whether there is a record to train on in place of its own."""
    replica_fault: str | None = None

    @property
    def verdict(self) -> Verdict:
        outcome: Outcome = "healed" if self.healed else "excluded" if self.suspect else "kept"
        verdict = Verdict(outcome, self.remark, self.flagged)
        return verdict if self.replica_fault is None else rejected(verdict, "replica", self.replica_fault)


def rejected(verdict: Verdict, part: str, fault: str) -> Verdict:
    """The verdict on a client once a guard has turned away its replica or its client half."""
    reason = "; ".join(filter(None, [verdict.reason, f"its {part} is {fault}"]))
    return replace(verdict, outcome="excluded", reason=reason)
