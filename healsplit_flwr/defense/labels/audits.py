"""What the audit keeps from round to round, and the soft labels that it gives a frozen half's samples."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from healsplit_flwr.defense.graph.scoring import ROOT
from healsplit_flwr.defense.graph.tas import FEWEST_WITNESSES
from healsplit_flwr.defense.healing import Healing
from healsplit_flwr.defense.labels.auditor import Auditor, SiteSamples
from healsplit_flwr.defense.labels.batching import AuditContext, judged
from healsplit_flwr.defense.labels.soft_labels import SoftLabels
from healsplit_flwr.defense.labels.vote_history import VoteHistory
from healsplit_flwr.defense.screening.submission import Submission, screen_round
from healsplit_flwr.models.base import PRETRAINED
from healsplit_flwr.types import Deposit, Record

_PROBE = 512
_MOSTLY = 0.6


@dataclass
class Audits:
    vote_histories: dict[str, VoteHistory] = field(default_factory=dict)
    advice: dict[str, SoftLabels] = field(default_factory=dict)
    basis: str = ""
    """A hash of what the advice was made from."""
    distrusted: set[str] = field(default_factory=set)
    """The clients that could not testify in their latest round."""

    def note(self, healing: Healing, keys: Mapping[str, Tensor], classes: int) -> None:
        """Enter a round. `keys` names the rows of the records whose samples are not held."""
        self.distrusted = self.distrusted - healing.submissions.keys() | (
            healing.submissions.keys() - healing.teachers
        )
        for name in sorted(keys.keys() & healing.submissions.keys()):
            rows, votes = healing.votes.get(name, (keys[name][:0], torch.zeros(0, classes)))
            entry = VoteHistory.of(keys[name][rows], votes, keys[name][~healing.submissions[name].sound])
            self.vote_histories[name] = (
                self.vote_histories[name] + entry if name in self.vote_histories else entry
            )

    def advise(
        self, healing: Healing, deposits: Mapping[str, Deposit], context: AuditContext, *, rounds: int
    ) -> None:
        """Judge the round's clients again if a deposit, or the trust in one, has changed."""
        held = {name: deposits[name] for name in healing.submissions}
        if healing.deadlocked or not held:
            self.advice, self.basis = {n: advice for n, advice in self.advice.items() if n not in held}, ""
            return
        # A server half that learns from scratch gives better features as it goes.
        learning = next(iter(held.values())).record.smashed.ndim > 2 and not _is_pretrained(
            context.server_half
        )
        teachers = self.cleanest(healing.teachers)
        facts = [(name, deposit.digest, name in teachers) for name, deposit in held.items()]
        basis = hashlib.sha256(repr((facts, learning and rounds.bit_length())).encode()).hexdigest()
        if basis == self.basis:
            return
        sites = self.site_samples(held, teachers, context)
        if root := healing.root:
            sites[ROOT] = SiteSamples(root.smashed, root.labels, torch.zeros(len(root)), root.labels)
        found = judged(sites, Auditor.by_peers, context, deep=False)
        for name, deposit in held.items():
            self.advice.pop(name, None)
            if advice := SoftLabels.of(deposit.keys, deposit.record.labels, found[name]):
                self.advice[name] = advice
        self.basis = basis

    def state_dict(self) -> dict[str, Any]:
        return asdict(self) | {"distrusted": sorted(self.distrusted)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Audits":
        vote_histories = {name: VoteHistory(**values) for name, values in state["vote_histories"].items()}
        advice = {name: SoftLabels(**values) for name, values in state["advice"].items()}
        return cls(vote_histories, advice, state["basis"], set(state["distrusted"]))

    def cleanest(self, trusted: set[str]) -> set[str]:
        """A minority that needs advice teaches nothing: two with one backdoor would vouch for each other."""
        clean = trusted - self.advice.keys()
        return clean if len(clean) >= max(FEWEST_WITNESSES, len(trusted) / 2) else trusted

    def site_samples(
        self, deposits: Mapping[str, Deposit], teachers: Collection[str], context: AuditContext
    ) -> dict[str, SiteSamples]:
        submissions = {
            n: Submission.of(n, deposits[n].record, None, seed=context.seed) for n in sorted(deposits)
        }
        sites = {}
        for name, submission in screen_round(submissions, probe_size=_PROBE, seed=context.seed)[0].items():
            deposit, corrupt, earlier = deposits[name], 0.99 * submission.corrupt, None
            if history := self.vote_histories.get(name):
                earlier, often = history.read(deposit.keys)
                corrupt = corrupt.maximum(0.99 * often)
            start = self._as_meant(name, deposit.record, deposit.keys, context)
            sites[name] = SiteSamples(
                deposit.record.smashed, deposit.record.labels, corrupt, start, name in teachers, earlier
            )
        return sites

    def _as_meant(self, name: str, record: Record, keys: Tensor, context: AuditContext) -> Tensor:
        """Only labels that are mostly wrong start out healed. Others would drift from audit to audit."""
        if advice := self.advice.get(name):
            healed = advice.targets(keys, record.labels, context.classes).argmax(1)
            return healed if (healed != record.labels).float().mean() > _MOSTLY else record.labels
        return context.label_errors.usual_meaning(name, record.labels)


def _is_pretrained(half: nn.Module) -> bool:
    return any(getattr(part, PRETRAINED, False) for part in half.modules())
