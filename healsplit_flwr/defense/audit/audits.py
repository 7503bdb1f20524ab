"""What the audit keeps from round to round, and the two things that it is asked for: advice and findings."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from healsplit_flwr.defense.audit.advice import Advice
from healsplit_flwr.defense.audit.auditor import Auditor, Dossier
from healsplit_flwr.defense.audit.dossiers import Setting, judged
from healsplit_flwr.defense.audit.ledger import Ledger
from healsplit_flwr.defense.audit.oddities import duplicate_scores
from healsplit_flwr.defense.detection.survey import ROOT
from healsplit_flwr.defense.detection.tas import FEWEST_WITNESSES
from healsplit_flwr.defense.healing import Healing
from healsplit_flwr.defense.intake import Intake, sift
from healsplit_flwr.models.base import PRETRAINED
from healsplit_flwr.types import ISSUES, Findings, Holding, Record

_PROBE = 512
_MOSTLY = 0.6


@dataclass
class Audits:
    ledgers: dict[str, Ledger] = field(default_factory=dict)
    advice: dict[str, Advice] = field(default_factory=dict)
    basis: str = ""
    """A hash of what the advice was made from."""
    distrusted: set[str] = field(default_factory=set)
    """The clients that could not testify in their latest round."""

    def note(self, healing: Healing, keys: Mapping[str, Tensor], classes: int) -> None:
        """Enter a round. `keys` names the rows of the records whose samples are not held."""
        self.distrusted = self.distrusted - healing.intakes.keys() | (
            healing.intakes.keys() - healing.teachers
        )
        for name in sorted(keys.keys() & healing.intakes.keys()):
            rows, votes = healing.votes.get(name, (keys[name][:0], torch.zeros(0, classes)))
            entry = Ledger.of(keys[name][rows], votes, keys[name][~healing.intakes[name].sound])
            self.ledgers[name] = self.ledgers[name] + entry if name in self.ledgers else entry

    def advise(
        self, healing: Healing, holdings: Mapping[str, Holding], setting: Setting, *, rounds: int
    ) -> None:
        """Judge the round's clients again if a deposit, or the trust in one, has changed."""
        held = {name: holdings[name] for name in healing.intakes}
        if healing.deadlocked or not held:
            self.advice, self.basis = {n: advice for n, advice in self.advice.items() if n not in held}, ""
            return
        # A server half that learns from scratch gives better features as it goes.
        learning = next(iter(held.values())).record.smashed.ndim > 2 and not _is_pretrained(
            setting.server_half
        )
        teachers = self._cleanest(healing.teachers)
        facts = [(name, holding.digest, name in teachers) for name, holding in held.items()]
        basis = hashlib.sha256(repr((facts, learning and rounds.bit_length())).encode()).hexdigest()
        if basis == self.basis:
            return
        dossiers = self._dossiers(held, teachers, setting)
        if root := healing.root:
            dossiers[ROOT] = Dossier(root.smashed, root.labels, torch.zeros(len(root)), root.labels)
        found = judged(dossiers, Auditor.by_peers, setting, deep=False)
        for name, holding in held.items():
            self.advice.pop(name, None)
            if advice := Advice.of(holding.keys, holding.record.labels, found[name]):
                self.advice[name] = advice
        self.basis = basis

    def findings(
        self,
        holdings: Mapping[str, Holding],
        sketches: Mapping[str, Tensor],
        setting: Setting,
        *,
        frozen: bool,
    ) -> dict[str, Findings]:
        teachers = self._cleanest(holdings.keys() - self.distrusted) or holdings.keys()
        dossiers = self._dossiers(holdings, teachers, setting)
        words = torch.cat([sketches[name][:, :-1] for name in dossiers])
        copies = duplicate_scores(words, seed=setting.seed).split([len(sketches[name]) for name in dossiers])
        for name, scores in zip(list(dossiers), copies, strict=True):
            # A heap of copies would pass for what is usual.
            own = _first_of_each(sketches[name]) | (scores <= 0.5)
            dossiers[name] = replace(dossiers[name], teaches=own & dossiers[name].teaches)
        opinions, found = judged(dossiers, Auditor.opinions, setting, deep=not frozen), {}
        for (name, dossier), duplicate in zip(dossiers.items(), copies, strict=True):
            wrong, suggested, strange = opinions[name].T
            corrupt = dossier.corrupt.maximum(strange * (sketches[name][:, -1] != 0))
            if (
                strange > 0.5
            ).float().mean() > _MOSTLY:  # The site is unusual, which must not hide its labels.
                strange = strange * (wrong <= 0.5)
            kinds = {"corrupt": corrupt, "outlier": strange, "label": wrong, "duplicate": duplicate}
            table = torch.stack([kinds[issue] for issue in ISSUES], 1).clamp(0, 1)
            rows = (table > 0.5).any(1).nonzero()[:, 0]
            issues = (table[rows] > 0.5).int().argmax(1)
            found[name] = Findings(rows, issues, suggested[rows].long(), table[rows, issues])
        return found

    def state_dict(self) -> dict[str, Any]:
        return asdict(self) | {"distrusted": sorted(self.distrusted)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Audits":
        ledgers = {name: Ledger(**values) for name, values in state["ledgers"].items()}
        advice = {name: Advice(**values) for name, values in state["advice"].items()}
        return cls(ledgers, advice, state["basis"], set(state["distrusted"]))

    def _cleanest(self, trusted: set[str]) -> set[str]:
        """A minority that needs advice teaches nothing: two with one backdoor would vouch for each other."""
        clean = trusted - self.advice.keys()
        return clean if len(clean) >= max(FEWEST_WITNESSES, len(trusted) / 2) else trusted

    def _dossiers(
        self, holdings: Mapping[str, Holding], teachers: Collection[str], setting: Setting
    ) -> dict[str, Dossier]:
        intakes = {n: Intake.of(n, holdings[n].record, None, seed=setting.seed) for n in sorted(holdings)}
        dossiers = {}
        for name, intake in sift(intakes, probe_size=_PROBE, seed=setting.seed)[0].items():
            holding, corrupt, earlier = holdings[name], 0.99 * intake.corrupt, None
            if ledger := self.ledgers.get(name):
                earlier, often = ledger.read(holding.keys)
                corrupt = corrupt.maximum(0.99 * often)
            start = self._as_meant(name, holding.record, holding.keys, setting)
            dossiers[name] = Dossier(
                holding.record.smashed, holding.record.labels, corrupt, start, name in teachers, earlier
            )
        return dossiers

    def _as_meant(self, name: str, record: Record, keys: Tensor, setting: Setting) -> Tensor:
        """Only labels that are mostly wrong start out healed. Others would drift from audit to audit."""
        if advice := self.advice.get(name):
            healed = advice.targets(keys, record.labels, setting.classes).argmax(1)
            return healed if (healed != record.labels).float().mean() > _MOSTLY else record.labels
        return setting.label_errors.usual_meaning(name, record.labels)


def _first_of_each(sketches: Tensor) -> Tensor:
    first = np.unique(sketches.numpy(), axis=0, return_index=True)[1]
    return torch.zeros(len(sketches), dtype=torch.bool).index_fill_(0, torch.from_numpy(first), True)


def _is_pretrained(half: nn.Module) -> bool:
    return any(getattr(part, PRETRAINED, False) for part in half.modules())
