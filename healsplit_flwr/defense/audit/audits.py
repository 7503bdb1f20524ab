"""What the audit keeps from round to round, and the two things that it is asked for: advice and findings."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from healsplit_flwr.defense.audit.advice import Advice
from healsplit_flwr.defense.audit.auditor import Auditor, Dossier
from healsplit_flwr.defense.audit.ledger import Ledger
from healsplit_flwr.defense.detection.features import MAX_WIDTH, narrowed, raw_view, trunk_features
from healsplit_flwr.defense.detection.survey import ROOT
from healsplit_flwr.defense.healers.relabel import LabelErrors
from healsplit_flwr.defense.healing import Healing
from healsplit_flwr.defense.intake import Intake, sift
from healsplit_flwr.models.base import PRETRAINED
from healsplit_flwr.types import Findings, Holding, Record

_PROBE = 512
_MOSTLY = 0.6


@dataclass(frozen=True)
class Setting:
    """What an audit needs of its run."""

    server_half: nn.Module
    classes: int
    label_errors: LabelErrors
    seed: int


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
        facts = [(name, holding.digest, name in healing.teachers) for name, holding in held.items()]
        basis = hashlib.sha256(repr((facts, learning and rounds.bit_length())).encode()).hexdigest()
        if basis == self.basis:
            return
        dossiers = self._dossiers(held, healing.teachers, setting, deep=False)
        if root := healing.root:
            features = _embed(root.smashed, setting, deep=False)
            dossiers[ROOT] = Dossier(features, root.labels, torch.zeros(len(root)), root.labels)
        found = Auditor(dossiers, setting.classes, seed=setting.seed).by_peers()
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
        teachers = (holdings.keys() - self.distrusted) or holdings.keys()
        dossiers = self._dossiers(holdings, teachers, setting, deep=not frozen)
        auditor = Auditor(dossiers, setting.classes, seed=setting.seed)
        return auditor.findings(torch.cat([sketches[name] for name in dossiers]))

    def state_dict(self) -> dict[str, Any]:
        return asdict(self) | {"distrusted": sorted(self.distrusted)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Audits":
        ledgers = {name: Ledger(**values) for name, values in state["ledgers"].items()}
        advice = {name: Advice(**values) for name, values in state["advice"].items()}
        return cls(ledgers, advice, state["basis"], set(state["distrusted"]))

    def _dossiers(
        self, holdings: Mapping[str, Holding], teachers: Collection[str], setting: Setting, *, deep: bool
    ) -> dict[str, Dossier]:
        intakes = {n: Intake.of(n, holdings[n].record, None, seed=setting.seed) for n in sorted(holdings)}
        dossiers = {}
        for name, intake in sift(intakes, probe_size=_PROBE, seed=setting.seed)[0].items():
            holding, corrupt, earlier = holdings[name], 0.99 * intake.corrupt, None
            if ledger := self.ledgers.get(name):
                earlier, often = ledger.read(holding.keys)
                corrupt = corrupt.maximum(0.99 * often)
            features = _embed(holding.record.smashed, setting, deep=deep)
            start = self._as_meant(name, holding.record, holding.keys, setting)
            dossiers[name] = Dossier(
                features, holding.record.labels, corrupt, start, name in teachers, earlier
            )
        return dossiers

    def _as_meant(self, name: str, record: Record, keys: Tensor, setting: Setting) -> Tensor:
        """Only labels that are mostly wrong start out healed. Others would drift from audit to audit."""
        if advice := self.advice.get(name):
            healed = advice.targets(keys, record.labels, setting.classes).argmax(1)
            return healed if (healed != record.labels).float().mean() > _MOSTLY else record.labels
        return setting.label_errors.usual_meaning(name, record.labels)


def _embed(smashed: Tensor, setting: Setting, *, deep: bool) -> Tensor:
    """A frozen half's vectors are judged as they are, because no label has touched them."""
    if smashed.ndim == 2 and not deep:
        return narrowed(smashed, setting.seed)
    views = [narrowed(trunk_features(setting.server_half, smashed), setting.seed)]
    if smashed[0].numel() <= MAX_WIDTH:
        views.append(raw_view(smashed, setting.seed))
    return torch.cat([functional.normalize(view) for view in views], 1)


def _is_pretrained(half: nn.Module) -> bool:
    return any(getattr(part, PRETRAINED, False) for part in half.modules())
