"""One round of the defense, from top to bottom: detect, decide whom to trust, heal, guard."""

import copy
import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from torch import nn

from healsplit_flwr.aggregation.guard import MIN_CLIENTS, guarded_average
from healsplit_flwr.aggregation.layout import Layout
from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.defense.detection.detector import Detection, detect
from healsplit_flwr.defense.detection.judge import History
from healsplit_flwr.defense.healers.generative.substitution import Substituter
from healsplit_flwr.defense.healers.replacing import replace_flagged
from healsplit_flwr.defense.replicas import Replicas
from healsplit_flwr.defense.trust import allowance
from healsplit_flwr.defense.variance import gradient_variance
from healsplit_flwr.defense.verdicts import Case
from healsplit_flwr.support.compute import device_of, is_placed, place
from healsplit_flwr.support.seeds import derive_seed
from healsplit_flwr.types import Record, Verdict, Weights


@dataclass
class Healing:
    verdicts: dict[str, Verdict]
    allowances: dict[str, float]
    """How many median clients' samples each client counts for."""
    records: dict[str, Record] = field(default_factory=dict)
    """For each healed client, what to train on in place of what it sent."""
    substitutes: dict[str, int] = field(default_factory=dict)
    """How many samples of each such record are generated."""
    metrics: dict[str, float] = field(default_factory=dict)
    networks_changed: bool = False
    detection: Detection | None = None
    cases: dict[str, Case] = field(default_factory=dict)

    def _conclude(self) -> "Healing":
        self.verdicts = {name: case.verdict for name, case in self.cases.items()}
        self.allowances = {name: case.allowance for name, case in self.cases.items()}
        return self

    @contextmanager
    def _timing(self, step: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.metrics[f"seconds.{step}"] = time.perf_counter() - started


class Defense:
    """Call `heal` once a round. It sees smashed data, labels and who sent them, and nothing else."""

    def __init__(self, classes: int, settings: DefenseSettings | None = None, *, seed: int = 0) -> None:
        self.settings = settings or DefenseSettings()
        self.history = History()
        self.substituter = Substituter(classes, self.settings)
        self._classes, self._seed = classes, seed

    def heal(
        self, records: Mapping[str, Record], server_half: nn.Module, *, substitute: bool = True
    ) -> Healing:
        """Judge each client's record. Without `substitute`, suspects are excluded instead of healed."""
        records = {name: records[name] for name in sorted(records)}
        if not records or not all(map(len, records.values())):
            raise ValueError("heal needs one record or more, each with one sample or more")
        if not is_placed(server_half):
            server_half = place(copy.deepcopy(server_half), device_of(server_half))
        usual, healing = statistics.median(map(len, records.values())), Healing({}, {})
        if len(records) < MIN_CLIENTS:
            remark = f"not inspected: the defense needs {MIN_CLIENTS} clients"
            healing.cases = {
                name: Case(remark=remark, allowance=len(r) / usual) for name, r in records.items()
            }
            return healing._conclude()
        self.history.rounds += 1
        seed = derive_seed(self._seed, self.history.rounds)

        with healing._timing("detection"):
            healing.detection = detect(
                records, server_half, self._classes, self.history, self.settings, seed=seed
            )
        self._decide_trust(healing, records, usual)
        if substitute and any(case.suspect for case in healing.cases.values()):
            with healing._timing("substitution"):
                self._replace_flagged(healing, records, server_half, most=int(usual), seed=seed)
        return healing._conclude()

    def aggregate(
        self, healing: Healing, records: Mapping[str, Record], replicas: Replicas, server_half: nn.Module
    ) -> Weights:
        """Replay the healed clients' replicas, and return the guarded average. Verdicts may change."""
        start, cases = dict(server_half.state_dict()), healing.cases
        with healing._timing("replay"):
            parts = replicas.replayed(healing.records, cases, start) | replicas.vetted(
                records, cases, server_half
            )
        weights, outliers = guarded_average(
            start,
            dict(sorted(parts.items())),
            Layout.of(server_half),
            reject_factor=self.settings.reject_factor,
        )
        for name, fault in outliers.items():
            cases[name].replica_fault = fault
        if self.settings.measure_variance and parts:
            healed = {name: healing.records.get(name, records[name]) for name in parts}
            healing.metrics["variance.before"] = gradient_variance(server_half, records, seed=replicas.seed)
            healing.metrics["variance.after"] = gradient_variance(server_half, healed, seed=replicas.seed)
        healing.metrics["substitutes.trained_on"] = sum(
            count for name, count in healing.substitutes.items() if cases[name].replica_fault is None
        )
        healing._conclude()
        return weights

    def _decide_trust(self, healing: Healing, records: Mapping[str, Record], usual: float) -> None:
        assert healing.detection
        unjudged = 0
        for name, finding in healing.detection.findings.items():
            size, judged = len(records[name]), int(finding.vouched[records[name].labels].sum())
            unjudged += size - judged
            case = healing.cases[name] = Case(suspect=finding.suspect)
            before = self.history.trust.get(name, 0)
            case.allowance = allowance(
                size / usual,
                judged=judged / usual,
                before=before,
                suspect=case.suspect,
                settings=self.settings,
            )
            self.history.trust[name] = 0 if case.suspect else case.allowance
            if finding.suspicion:
                case.remark = finding.suspicion.reason
                case.flagged = tuple(finding.rows[finding.flagged].sort().values.tolist())
        healing.metrics["threshold"] = healing.detection.threshold
        healing.metrics["unjudged"] = unjudged / sum(map(len, records.values()))

    def _replace_flagged(
        self, healing: Healing, records: Mapping[str, Record], server_half: nn.Module, *, most: int, seed: int
    ) -> None:
        assert healing.detection
        replaced = replace_flagged(
            healing.detection.findings,
            records,
            server_half,
            self.substituter,
            most=most,
            now=self.history.rounds,
            seed=seed,
        )
        healing.records, healing.substitutes = replaced.records, replaced.substitutes
        healing.networks_changed = replaced.networks_changed
        healing.metrics |= replaced.metrics
        for name, record in healing.records.items():
            healing.cases[name].healed = True
            healing.cases[name].allowance *= len(record) / min(most, len(records[name]))
