"""One round of the defense, from top to bottom: repair, decide whom to trust, detect, heal, guard, refit."""

import copy
import statistics
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from healsplit_flwr.aggregation.guard import guarded_average
from healsplit_flwr.aggregation.weights import WeightLayout
from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.config.server import MIN_CLIENTS
from healsplit_flwr.defense.graph.scoring import RoundScores, score_round
from healsplit_flwr.defense.healing import Healing, conclude, timing
from healsplit_flwr.defense.history import History
from healsplit_flwr.defense.labels.relabel import FEW_CLASSES
from healsplit_flwr.defense.plugins import ask_detector, build_plugins
from healsplit_flwr.defense.repair import Repairer, Repairs
from healsplit_flwr.defense.replicas import Replicas
from healsplit_flwr.defense.screening.submission import Submission, screen_round
from healsplit_flwr.defense.sites.camps import find_camps
from healsplit_flwr.defense.sites.flagging import Detection, find, outsized
from healsplit_flwr.defense.sites.judge import judge
from healsplit_flwr.defense.sites.trust import (
    Trust,
    allowance,
    among_peers,
    dissenters,
    draw_panel,
    from_root,
    standard_setters,
)
from healsplit_flwr.defense.sites.verdicts import Assessment
from healsplit_flwr.defense.substitution.generative import Substituter
from healsplit_flwr.defense.substitution.replacing import replace_flagged
from healsplit_flwr.defense.substitution.suppliers import PluginSupplier, Resampler, Supplier
from healsplit_flwr.defense.variance import gradient_variance
from healsplit_flwr.support.compute import device_of, is_placed, place
from healsplit_flwr.support.seeds import derive_seed
from healsplit_flwr.types import Record, Weights


class Defense:
    """Call `heal` once a round. It sees smashed data, labels and who sent them, and nothing else."""

    def __init__(self, classes: int, settings: DefenseSettings | None = None, *, seed: int = 0) -> None:
        self.settings = settings or DefenseSettings()
        self._classes, self._seed, self._full = classes, seed, self.settings.variant == "full"
        self._detector, healer = build_plugins(self.settings)
        self.history = History({"detector": self._detector, "healer": healer})
        self.substituter = Substituter(classes, self.settings)
        built_in: Supplier = Resampler() if self.settings.healer == "resample" else self.substituter
        self._supplier = PluginSupplier(healer, classes) if healer else built_in

    def repairer(self, name: str, server_half: nn.Module, *, held: bool = False) -> Repairer | None:
        """What to pass each of a client's batches through before its replica sees it.

        A server half soon knows `held` samples by heart, so their labels follow the audit and not the model.
        """
        history = self.history
        table, advice = (
            (None, history.audits.advice.get(name)) if held else (history.label_errors.tables.get(name), None)
        )
        repairer = Repairer(
            server_half, table, history.screen, name in history.screened, advice, self._classes
        )
        return repairer if self._full else None

    def heal(
        self,
        records: Mapping[str, Record],
        server_half: nn.Module,
        *,
        substitute: bool = True,
        root: Record | Sequence[Record] | None = None,
        repairs: Mapping[str, Repairs] | None = None,
    ) -> Healing:
        """Judge each client's record. Without `substitute`, suspects are excluded instead of healed.

        `root` holds trusted samples, and `repairs` what each client's `repairer` did in the step.
        """
        if not records or not all(map(len, records.values())):
            raise ValueError("heal needs one record or more, each with one sample or more")
        if (root is None) == (self.settings.trust == "root"):
            raise ValueError('heal takes a root if, and only if, trust is "root"')
        if not is_placed(server_half):
            server_half = place(copy.deepcopy(server_half), device_of(server_half))
        usual, healing = statistics.median(map(len, records.values())), Healing({}, {})
        seed = derive_seed(self._seed, self.history.rounds + 1)
        submissions = {
            name: Submission.of(name, records[name], (repairs or {}).get(name), seed=seed)
            for name in sorted(records)
        }
        if len(records) < MIN_CLIENTS:
            return _uninspected(submissions, usual)
        self.history.rounds += 1
        healing.submissions = submissions

        with timing(healing, "detection"):
            trust = self._decide_trust(healing, root, server_half, seed)
            sound = any(submission.sound.any() for submission in healing.submissions.values())
            if not (sound and (trust.witnesses or trust.root)):
                return _all_excluded(healing, trust)
            healing.detection = self._detect(healing, trust, server_half, seed)
        self._open_cases(healing, healing.detection, usual)
        if substitute and any(case.suspect for case in healing.cases.values()):
            with timing(healing, "substitution"):
                self._substitute(healing, healing.detection, server_half, most=int(usual), seed=seed)
        return conclude(healing)

    def aggregate(
        self, healing: Healing, records: Mapping[str, Record], replicas: Replicas, server_half: nn.Module
    ) -> Weights:
        """Replay the replicas that need it, guard their average and refit it. Verdicts may change."""
        start, cases, submissions = dict(server_half.state_dict()), healing.cases, healing.submissions
        with timing(healing, "replay"):
            parts = replicas.contributions(healing.records, submissions, cases, server_half)
        weights, outliers = guarded_average(
            start, parts, WeightLayout.of(server_half), reject_factor=self.settings.reject_factor
        )
        for name, fault in outliers.items():
            cases[name].replica_fault = fault
        if self._full and submissions and not self.settings.observe_only:
            with timing(healing, "refit"):
                weights = replicas.refitted(weights, submissions, cases, server_half)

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

    def _decide_trust(
        self, healing: Healing, root: Record | Sequence[Record] | None, server_half: nn.Module, seed: int
    ) -> Trust:
        history, settings = self.history, self.settings
        if not self._full:
            return Trust(list(healing.submissions))
        healing.submissions, history.screen = screen_round(
            healing.submissions, probe_size=settings.probe_size, seed=seed
        )
        history.screened -= healing.submissions.keys()
        history.screened |= {
            name for name, submission in healing.submissions.items() if submission.corrupt.any()
        }
        trust = among_peers(healing.submissions, settings)
        if root is None:
            return trust
        # Of several views of the root, the first that vouches for anybody counts.
        failed = []
        for view in [root] if isinstance(root, Record) else root:
            if (
                tried := from_root(trust, healing.submissions, view, server_half, self._classes, seed=seed)
            ).witnesses:
                return tried
            failed.append(tried)
        return failed[0]

    def _detect(self, healing: Healing, trust: Trust, server_half: nn.Module, seed: int) -> Detection:
        submissions, settings, history = healing.submissions, self.settings, self.history
        records = {name: submission.record for name, submission in submissions.items()}
        scored = self._score(submissions, trust, server_half, seed)
        if self._full and trust.root is None:
            features = {name: scored.probes[name].features for name in trust.witnesses}
            healing.camps = find_camps(
                features, _declared(scored, submissions), self._classes, history.clashes, seed=seed
            )

        if self._detector:
            suspects = ask_detector(self._detector, records, server_half, seed=seed)
        elif healing.deadlocked:
            suspects = {}
        else:
            peers = standard_setters(trust, submissions)
            vectors = next(iter(records.values())).smashed.ndim == 2
            suspects = judge(
                scored.probes, self._classes, history.excess, settings, peers=peers, vectors=vectors
            )
            if self._classes < FEW_CLASSES:
                suspects |= dissenters(
                    healing.camps, scored.probes, submissions, history.trust, self._classes
                )
        for name, suspicion in [*trust.suspects.items(), *outsized(records, settings.extreme_norm).items()]:
            suspects[name] = suspicion.besides(suspects.get(name))
        sites = {
            name: find(
                name,
                records[name],
                submission.shuffled,
                submission.sound,
                suspects.get(name),
                scored,
                self._classes,
            )
            for name, submission in submissions.items()
        }

        trusted = [name for name in trust.witnesses if name not in suspects]
        healing.teachers, healing.root = set(trusted), trust.root
        healing.votes = {
            n: (p.rows, p.scores.votes) for n, p in scored.probes.items() if p.scores.votes is not None
        }
        if self._full:
            # A camp that testified against the others must not teach them label errors.
            again = healing.camps and 1 < len(trusted) < len(trust.witnesses)
            voted = self._score(submissions, Trust(trusted), server_half, seed) if again else scored
            self._learn_label_errors(healing, voted, trusted)
        return Detection(sites, scored.threshold)

    def _score(
        self, submissions: Mapping[str, Submission], trust: Trust, server_half: nn.Module, seed: int
    ) -> RoundScores:
        panel = draw_panel(trust, submissions, self.history.trust, self.settings, seed=seed)
        records = {name: submission.record for name, submission in submissions.items()}
        sound = {name: submission.sound_rows for name, submission in submissions.items()}
        return score_round(records, sound, panel, server_half, self._classes, self.settings, seed=seed)

    def _learn_label_errors(self, healing: Healing, scored: RoundScores, trusted: list[str]) -> None:
        errors = self.history.label_errors
        if healing.deadlocked:
            errors.tables = {
                name: table for name, table in errors.tables.items() if name not in healing.submissions
            }
            return
        votes = {name: p.scores.votes for name, p in scored.probes.items() if p.scores.votes is not None}
        errors.update(
            votes,
            _declared(scored, healing.submissions),
            trusted=set(trusted),
            rooted=self.settings.trust == "root",
        )
        healing.metrics["sharpness"] = errors.sharpness

    def _open_cases(self, healing: Healing, detection: Detection, usual: float) -> None:
        unjudged = 0
        for name, site in detection.sites.items():
            submission = healing.submissions[name]
            size, judged = len(submission.sent), int(site.vouched[submission.repairs.labels].sum())
            unjudged += size - judged
            case = healing.cases[name] = Assessment(suspect=site.suspect)
            case.allowance = allowance(
                size / usual,
                judged=judged / usual,
                before=self.history.trust.get(name, 0),
                suspect=case.suspect,
                settings=self.settings,
            )
            self.history.trust[name] = 0 if case.suspect else case.allowance
            if site.suspicion:
                case.remark = site.suspicion.reason
                case.note(
                    submission, torch.zeros(size, dtype=torch.bool).index_put((site.rows,), site.flagged)
                )
            elif submission.tainted and (usable := submission.sound & ~submission.repairs.doubted).any():
                case.healed, healing.records[name] = True, submission.record.take(usable)
                case.note(submission, ~usable)
            else:
                case.note(submission)
        healing.metrics["threshold"] = detection.threshold
        healing.metrics["unjudged"] = unjudged / sum(
            len(submission.sent) for submission in healing.submissions.values()
        )

    def _substitute(
        self, healing: Healing, detection: Detection, server_half: nn.Module, *, most: int, seed: int
    ) -> None:
        records = {name: submission.record for name, submission in healing.submissions.items()}
        replaced = replace_flagged(
            detection.sites,
            records,
            server_half,
            self._supplier,
            most=most,
            now=self.history.rounds,
            seed=seed,
        )
        healing.records |= replaced.records
        healing.substitutes, healing.networks_changed = replaced.substitutes, replaced.networks_changed
        healing.metrics |= replaced.metrics
        for name, record in replaced.records.items():
            healing.cases[name].healed = True
            healing.cases[name].allowance *= len(record) / min(most, len(records[name]))


def _uninspected(submissions: Mapping[str, Submission], usual: float) -> Healing:
    healing, remark = Healing({}, {}), f"not inspected: the defense needs {MIN_CLIENTS} clients"
    for name, submission in submissions.items():
        healing.cases[name] = Assessment(remark=remark, allowance=len(submission.sent) / usual)
        healing.cases[name].note(submission)
    return conclude(healing)


def _all_excluded(healing: Healing, trust: Trust) -> Healing:
    """Nobody sent enough sound samples to testify, so the model stays as it is."""
    for name, submission in healing.submissions.items():
        healing.cases[name] = Assessment(suspect=True, remark=trust.suspects[name].reason, allowance=0)
        healing.cases[name].note(submission, ~submission.sound)
    return conclude(healing)


def _declared(scored: RoundScores, submissions: Mapping[str, Submission]) -> dict[str, Tensor]:
    return {name: submissions[name].sent.labels[probe.rows] for name, probe in scored.probes.items()}
