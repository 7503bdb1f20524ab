"""What the rounds have shown of each site's labels, and how the next round corrects them."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from torch import Tensor, nn

from healsplit_flwr.defense.graph.scoring import ROOT
from healsplit_flwr.defense.graph.tas import FEWEST_WITNESSES
from healsplit_flwr.defense.labels.held_out import HeldOut
from healsplit_flwr.defense.labels.opinions import Opinions, SiteSamples, form_opinions
from healsplit_flwr.defense.labels.soft_labels import SoftLabels
from healsplit_flwr.defense.labels.tables import site_table
from healsplit_flwr.defense.screening.submission import Submission, marked, screen_round
from healsplit_flwr.models.base import PRETRAINED
from healsplit_flwr.support.holding import call_at
from healsplit_flwr.types import Deposit, Record

_PERIOD = 4
"""Streamed labels are judged at least once in so many rounds."""
_PROBE = 512


@dataclass
class LabelMemory:
    rates: dict[str, float] = field(default_factory=dict)
    """The error rates of the sites whose labels need repair."""
    tables: dict[str, Tensor] = field(default_factory=dict)
    """How their streamed labels are corrected."""
    soft_labels: dict[str, SoftLabels] = field(default_factory=dict)
    """How their deposited labels are."""
    basis: str = ""
    """A hash of what the corrections were made from."""
    distrusted: set[str] = field(default_factory=set)
    """The sites that were suspects, or no witnesses, in their latest round."""

    def learn_from_probes(
        self,
        probes: Mapping[str, Record],
        root: Record | None,
        server_half: nn.Module,
        classes: int,
        *,
        rounds: int,
        seed: int,
    ) -> None:
        """`probes` are sound samples of this round. Judge them now and then, or if the trust has changed."""
        basis = self._basis(dict.fromkeys(probes), (rounds.bit_length(), rounds // _PERIOD))
        if basis == self.basis:
            return
        first = self._first_teachers(probes)
        sites = {
            name: SiteSamples.sound_ones(probe, name not in self.distrusted, name in first)
            for name, probe in probes.items()
        }
        model = self._judge(sites, root, server_half, classes, deep=True, seed=seed).estimate.model
        self.basis = basis
        for site, name in enumerate(probes):
            if model and name in self.rates and (table := site_table(model, site)) is not None:
                self.tables[name] = table

    def learn_from_deposits(
        self,
        deposits: Mapping[str, Deposit],
        root: Record | None,
        server_half: nn.Module,
        classes: int,
        *,
        rounds: int,
        seed: int,
    ) -> None:
        """Judge the deposits again if one of them, or the trust in one, has changed."""
        pretrained = any(getattr(part, PRETRAINED, False) for part in server_half.modules())
        # A server half that learns from scratch gives better features as it goes.
        learning = next(iter(deposits.values())).record.smashed.ndim > 2 and not pretrained
        basis = self._basis({n: own.digest for n, own in deposits.items()}, learning and rounds.bit_length())
        if basis == self.basis:
            return
        sites = self.site_samples({name: own.record for name, own in deposits.items()}, seed=seed)
        opinions = self._judge(sites, root, server_half, classes, deep=False, seed=seed).by_site
        self.basis = basis
        for name, own in deposits.items():
            if name in self.rates and (found := SoftLabels.of(own.keys, own.record.labels, opinions[name])):
                self.soft_labels[name] = found

    def site_samples(
        self, records: Mapping[str, Record], held_out: Mapping[str, HeldOut] | None = None, *, seed: int
    ) -> dict[str, SiteSamples]:
        """Screen all of the sites' samples, and say which may teach the heads."""
        whole = {name: Submission.of(name, record, None, seed=seed) for name, record in records.items()}
        screened, screen = screen_round(whole, probe_size=_PROBE, seed=seed)
        first, rest = self._first_teachers(records), {}
        for name, (record, validation) in (held_out or {}).items():
            noisy = bool(screened[name].corrupt.any())
            own, mark = Submission.of(name, record, None, seed=seed), partial(marked, noisy=noisy)
            sound = call_at(record.smashed, mark, own, screen, _PROBE).sound
            rest[name] = SiteSamples(record, sound, validation=validation)
        return {
            name: SiteSamples(own.sent, own.sound, name not in self.distrusted, name in first, rest.get(name))
            for name, own in screened.items()
        }

    def forget(self, names: Collection[str]) -> None:
        self.basis = ""
        for known in (self.rates, self.tables, self.soft_labels):
            for name in names:
                known.pop(name, None)

    def state_dict(self) -> dict[str, Any]:
        return asdict(self) | {"distrusted": sorted(self.distrusted)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "LabelMemory":
        soft = {name: SoftLabels(**values) for name, values in state["soft_labels"].items()}
        return cls(dict(state["rates"]), dict(state["tables"]), soft, state["basis"], {*state["distrusted"]})

    def _basis(self, contents: Mapping[str, object], moment: object) -> str:
        first = self._first_teachers(contents)
        facts = [
            (name, content, name in self.distrusted, name in first) for name, content in contents.items()
        ]
        return hashlib.sha256(repr((facts, moment)).encode()).hexdigest()

    def _judge(
        self,
        sites: dict[str, SiteSamples],
        root: Record | None,
        server_half: nn.Module,
        classes: int,
        *,
        deep: bool,
        seed: int,
    ) -> Opinions:
        """Replace what is known of the sites by the rates of those that need repair."""
        everybody = sites | ({ROOT: SiteSamples.sound_ones(root)} if root else {})
        opinions = form_opinions(everybody, server_half, classes, deep=deep, seed=seed)
        self.forget(sites)
        if model := opinions.estimate.model:
            self.rates |= {n: model.rates[i].rate for i, n in enumerate(sites) if model.needs_repair(i)}
        return opinions

    def _first_teachers(self, names: Collection[str]) -> set[str]:
        """The sites whose labels the first heads learn as given: the clean ones, if there are enough.

        Otherwise two dirty sites could teach the heads each other's backdoor.
        """
        trusted = set(names) - self.distrusted
        clean, mostly_right = trusted - self.rates.keys(), {n for n in trusted if self.rates.get(n, 0) < 0.5}
        return clean if len(clean) >= max(FEWEST_WITNESSES, len(trusted) / 2) else mostly_right
