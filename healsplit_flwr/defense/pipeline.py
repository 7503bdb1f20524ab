"""The defense, from top to bottom. docs/method.md explains it.

While a site trains, `repairer` corrects its batches by what earlier rounds showed. Then `heal` runs the
variant's steps and replaces the suspects' flagged samples, and `aggregate` averages the replicas.
"""

import copy
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import nn

from healsplit_flwr.aggregation.guard import Contribution, guarded_average
from healsplit_flwr.aggregation.weights import WeightLayout
from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.config.server import MIN_CLIENTS
from healsplit_flwr.defense import steps
from healsplit_flwr.defense.healing import Healing, conclude, timing
from healsplit_flwr.defense.history import History
from healsplit_flwr.defense.plugins import build_plugins
from healsplit_flwr.defense.repair import Repairer, Repairs
from healsplit_flwr.defense.replicas import Replicas
from healsplit_flwr.defense.round import Round, Step
from healsplit_flwr.defense.screening.submission import Submission
from healsplit_flwr.defense.sites.trust import Trust
from healsplit_flwr.defense.sites.verdicts import Assessment
from healsplit_flwr.defense.substitution.demand import Demand, by_class_mix, by_scarcity
from healsplit_flwr.defense.substitution.generative import Substituter
from healsplit_flwr.defense.substitution.replacing import replace_flagged
from healsplit_flwr.defense.substitution.suppliers import PluginSupplier, Resampler, Supplier
from healsplit_flwr.defense.variance import gradient_variance
from healsplit_flwr.support.compute import device_of, is_placed, place
from healsplit_flwr.support.holding import call_at, staying
from healsplit_flwr.support.seeds import derive_seed
from healsplit_flwr.types import Deposit, Record, Weights


@dataclass(frozen=True)
class _Variant:
    choosing_witnesses: Sequence[Step]
    judging: Sequence[Step]
    demand: Demand
    repairs: bool
    """Whether batches are repaired in the step, and the average is refitted on them."""


_VARIANTS = {
    "full": _Variant(
        [steps.screen, steps.consult_root],
        [steps.score, steps.look_for_camps, steps.name_suspects, steps.learn_label_errors, steps.assess],
        by_class_mix,
        repairs=True,
    ),
    "paper": _Variant(
        [],
        [steps.score, partial(steps.name_suspects, allow_apart=False), steps.assess],
        by_scarcity,
        repairs=False,
    ),
}


class Defense:
    """Call `heal` once a round. It sees smashed data, labels and who sent them, and nothing else."""

    def __init__(self, classes: int, settings: DefenseSettings | None = None, *, seed: int = 0) -> None:
        self.settings = settings or DefenseSettings()
        self._classes, self._seed, self._variant = classes, seed, _VARIANTS[self.settings.variant]
        self._detector, self._healer = build_plugins(self.settings)
        self.history = History({"detector": self._detector, "healer": self._healer})
        self.substituter = Substituter(classes, self.settings)
        built_in: Supplier = Resampler() if self.settings.healer == "resample" else self.substituter
        self._supplier = PluginSupplier(self._healer, classes) if self._healer else built_in

    def repairer(self, name: str, server_half: nn.Module) -> Repairer | None:
        """What to pass each of a client's batches through before its replica sees it."""
        if not self._variant.repairs:
            return None
        history, labels = self.history, self.history.labels
        table, soft_labels = labels.tables.get(name), labels.soft_labels.get(name)
        return Repairer(
            server_half, table, history.screen, name in history.screened, soft_labels, self._classes
        )

    def heal(
        self,
        records: Mapping[str, Record],
        server_half: nn.Module,
        *,
        substitute: bool = True,
        root: Record | Sequence[Record] | None = None,
        repairs: Mapping[str, Repairs] | None = None,
        deposits: Mapping[str, Deposit] | None = None,
    ) -> Healing:
        """Judge each client's record. Without `substitute`, suspects are excluded instead of healed.

        `root` holds trusted samples. A main server also passes what each client's `repairer` did, and any
        `deposits`. Without `repairs` no step has corrected the labels, so this call does.
        """
        if not records or not all(map(len, records.values())):
            raise ValueError("heal needs one record or more, each with one sample or more")
        if (root is None) == (self.settings.trust == "root"):
            raise ValueError('heal takes a root if, and only if, trust is "root"')
        if not is_placed(server_half):
            server_half = place(copy.deepcopy(server_half), device_of(server_half))
        usual, seed = (
            statistics.median(map(len, records.values())),
            derive_seed(self._seed, self.history.rounds + 1),
        )
        sent = {n: Submission.of(n, records[n], (repairs or {}).get(n), seed=seed) for n in sorted(records)}
        if len(records) < MIN_CLIENTS:
            return _uninspected(sent, usual)
        self.history.rounds += 1
        if repairs is None:
            deposits = {n: Deposit(r, torch.arange(len(r)), seed.to_bytes(8)) for n, r in records.items()}
        healing, views = Healing({}, {}, submissions=sent), [root] if isinstance(root, Record) else root or []
        context = self.settings, self._classes, self.history, self._detector, server_half
        this = Round(*context, views, deposits, self._seed, seed, healing, Trust(list(sent)))

        with timing(healing, "detection"):
            for step in self._variant.choosing_witnesses:
                step(this)
            sound = any(own.sound.any() for own in healing.submissions.values())
            if not (sound and (this.trust.witnesses or this.trust.root)):
                return _all_excluded(healing, this.trust)
            for step in self._variant.judging:
                step(this)
        # A user's own healer is promised all of a suspect's flagged samples.
        corrected = self._correct(healing, substitute and not self._healer) if repairs is None else {}
        if substitute and any(case.suspect for case in healing.cases.values()):
            with timing(healing, "substitution"):
                self._substitute(this, corrected, most=int(usual))
        return conclude(healing)

    def aggregate(
        self, healing: Healing, records: Mapping[str, Record], replicas: Replicas, server_half: nn.Module
    ) -> Weights:
        """Replay the replicas that need it, guard their average and refit it. Verdicts may change."""
        cases, submissions = healing.cases, healing.submissions
        with timing(healing, "replay"):
            parts = replicas.contributions(healing.records, submissions, cases, server_half)
        # The average is made and refitted at one of the holders, so that only the result travels.
        held, factor = next((part.weights for part in parts.values()), None), self.settings.reject_factor
        weights, outliers = call_at(held, _guarded, server_half, parts, factor if submissions else None)
        for name, fault in outliers.items():
            cases[name].replica_fault = fault
        if self._variant.repairs and submissions and not self.settings.observe_only:
            with timing(healing, "refit"):
                weights = replicas.refitted(weights, submissions, cases)

        if self.settings.measure_variance and parts:
            repaired = {
                name: submission.record.take(submission.sound) for name, submission in submissions.items()
            }
            healed = {name: {**records, **repaired, **healing.records}[name] for name in parts}
            healing.metrics["variance.before"] = gradient_variance(server_half, records, seed=replicas.seed)
            healing.metrics["variance.after"] = gradient_variance(server_half, healed, seed=replicas.seed)
        healing.metrics["substitutes.trained_on"] = sum(
            count for name, count in healing.substitutes.items() if cases[name].replica_fault is None
        )
        conclude(healing)
        return weights

    def _correct(self, healing: Healing, suspects_too: bool) -> dict[str, Record]:
        """Apply the soft labels to plain records. Return the suspects' flagged samples that they rescue."""
        assert healing.detection
        rescued = {}
        for name, case in healing.cases.items():
            own, site = healing.submissions[name], healing.detection.sites[name]
            if not (soft := self.history.labels.soft_labels.get(name)) or (case.suspect and not suspects_too):
                continue
            chances, labels = soft.targets(torch.arange(len(own.sent)), own.sent.labels, self._classes).max(1)
            changed = (labels != own.sent.labels) & (chances > 0.5) & own.sound
            record = Record(own.sent.smashed, labels.where(changed, own.sent.labels))
            case.relabeled = tuple(changed.nonzero()[:, 0].tolist())
            if case.suspect:
                rescued[name], rest = record.take(changed), ~changed[site.rows]
                healing.detection.sites[name] = replace(
                    site, rows=site.rows[rest], tas=site.tas[rest], flagged=site.flagged[rest]
                )
            elif case.relabeled:
                healing.records[name] = record.take(own.sound)
        return rescued

    def _substitute(self, this: Round, rescued: Mapping[str, Record], *, most: int) -> None:
        healing, records = this.healing, this.records
        assert healing.detection
        replaced = replace_flagged(
            healing.detection.sites,
            records,
            this.server_half,
            self._supplier,
            self._variant.demand,
            most=most,
            now=self.history.rounds,
            seed=this.seed,
        )
        healing.substitutes, healing.networks_changed = replaced.substitutes, replaced.networks_changed
        healing.metrics |= replaced.metrics
        for name, case in healing.cases.items():
            if parts := [part[name] for part in (rescued, replaced.records) if part.get(name)]:
                case.healed, healing.records[name] = True, Record.joined(parts)
                healing.substitutes.setdefault(name, 0)
                case.allowance *= min(1, len(healing.records[name]) / min(most, len(records[name])))


def _guarded(
    server_half: nn.Module, parts: Mapping[str, Contribution], reject_factor: float | None
) -> tuple[Weights, dict[str, str]]:
    start, layout = dict(server_half.state_dict()), WeightLayout.of(server_half)
    weights, outliers = guarded_average(start, parts, layout, reject_factor=reject_factor)
    return staying(weights), outliers


def _uninspected(submissions: Mapping[str, Submission], usual: float) -> Healing:
    healing, remark = Healing({}, {}), f"not inspected: the defense needs {MIN_CLIENTS} clients"
    for name, submission in submissions.items():
        healing.cases[name] = Assessment(remark=remark, allowance=len(submission.sent) / usual)
        healing.cases[name].note(submission)
    return conclude(healing)


def _all_excluded(healing: Healing, trust: Trust) -> Healing:
    """No site sent enough sound samples to judge by, so the model stays as it is."""
    for name, submission in healing.submissions.items():
        healing.cases[name] = Assessment(suspect=True, remark=trust.suspects[name].reason, allowance=0)
        healing.cases[name].note(submission, ~submission.sound)
    return conclude(healing)
