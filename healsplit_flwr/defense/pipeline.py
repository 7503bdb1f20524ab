"""One round of the defense: detect, judge, train, substitute."""

import copy
import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import nn

from healsplit_flwr.aggregation.guard import MIN_CLIENTS
from healsplit_flwr.compute import device_of, is_placed, place
from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.defense.detection.detector import Detection, detect
from healsplit_flwr.defense.detection.judge import History
from healsplit_flwr.defense.distillation.lessons import Lessons
from healsplit_flwr.defense.distillation.networks import CLIENT_SLOTS
from healsplit_flwr.defense.recovery.demand import FEWEST_EXAMPLES, class_errors, demand
from healsplit_flwr.defense.substitution import Substituter
from healsplit_flwr.seeds import derive_seed, generator
from healsplit_flwr.types import Record, Verdict

_MOST_LESSONS = 2560
_MOST_LESSON_VALUES = 2**25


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
        usual = statistics.median(map(len, records.values()))
        if len(records) < MIN_CLIENTS:
            kept = Verdict("kept", f"not inspected: the defense needs {MIN_CLIENTS} clients")
            return Healing(
                dict.fromkeys(records, kept), {name: len(r) / usual for name, r in records.items()}
            )
        self.history.rounds += 1
        seed, started = derive_seed(self._seed, self.history.rounds), time.perf_counter()
        detection = detect(records, server_half, self._classes, self.history, self.settings, seed=seed)
        healing = Healing({}, {}, detection=detection)
        healing.metrics |= {
            "threshold": detection.threshold,
            "seconds.detection": time.perf_counter() - started,
        }

        unjudged = {
            name: int((~finding.vouched[records[name].labels]).sum())
            for name, finding in detection.findings.items()
        }
        healing.metrics["unjudged"] = sum(unjudged.values()) / sum(map(len, records.values()))
        for name, finding in detection.findings.items():
            # A large site's weight at most doubles each round, and samples that nobody can judge add none.
            earned = max(self.settings.weight_cap, 2 * self.history.trust.get(name, 0))
            judged = (len(records[name]) - unjudged[name]) / usual
            most = 1 if finding.reason else max(1, min(earned, judged, self.settings.max_size_ratio))
            healing.allowances[name] = min(len(records[name]) / usual, most)
            self.history.trust[name] = 0 if finding.reason else healing.allowances[name]
            flagged = tuple(finding.rows[finding.flagged].sort().values.tolist())
            healing.verdicts[name] = (
                Verdict("excluded", finding.reason, flagged) if finding.reason else Verdict("kept")
            )
        if substitute and any(finding.reason for finding in detection.findings.values()):
            started = time.perf_counter()
            self._substitute(healing, detection, records, server_half, most=int(usual), seed=seed)
            healing.metrics["seconds.substitution"] = time.perf_counter() - started
        return healing

    def _substitute(
        self,
        healing: Healing,
        detection: Detection,
        records: Mapping[str, Record],
        server_half: nn.Module,
        *,
        most: int,
        seed: int,
    ) -> None:
        lessons = _gather_lessons(detection, records, seed)
        teachable = lessons.labels[lessons.poisoned == 0].bincount(minlength=self._classes) >= FEWEST_EXAMPLES
        if not teachable.any():
            return
        trusted = [records[name].labels for name, found in detection.findings.items() if not found.reason]
        errors = class_errors(server_half, lessons.clean(), self._classes)
        need = demand(torch.cat(trusted).bincount(minlength=self._classes), errors) * teachable
        supply, healing.networks_changed = self.substituter.prepare(
            lessons, server_half, now=self.history.rounds, seed=seed
        )
        generated = 0
        for name, finding in detection.findings.items():
            if not finding.reason:
                continue
            rows, flagged = finding.rows[:most], finding.flagged[:most]  # They are in random order.
            parts = [records[name].take(rows[~flagged])]
            if flagged.any():
                rng = generator(seed, "substitutes", name)
                labels = torch.multinomial(need, int(flagged.sum()), replacement=True, generator=rng)
                substitutes, tried = supply.draw(labels, rng)
                generated, healing.substitutes[name] = generated + tried, len(substitutes)
                parts.append(substitutes)
            record = Record(
                torch.cat([part.smashed for part in parts]), torch.cat([part.labels for part in parts])
            )
            if len(record):
                healing.records[name] = record
                healing.allowances[name] *= len(record) / len(rows)
                healing.verdicts[name] = Verdict("healed", finding.reason, healing.verdicts[name].flagged)
        vanilla, debiasing = supply.validator.teacher_weights.tolist()
        accepted = sum(healing.substitutes.values())
        healing.metrics |= {"substitutes.generated": generated, "substitutes.accepted": accepted}
        healing.metrics |= {"teachers.vanilla": vanilla, "teachers.debiasing": debiasing}


def _gather_lessons(detection: Detection, records: Mapping[str, Record], seed: int) -> Lessons:
    """Draw evenly from the clients: clean samples from the trusted ones, and flagged ones from suspects."""
    width = next(iter(records.values())).smashed[0].numel()
    quota = max(1, min(_MOST_LESSONS, _MOST_LESSON_VALUES // width) // len(records))
    parts = []
    for number, (name, finding) in enumerate(detection.findings.items()):
        vouched = finding.vouched[records[name].labels[finding.rows]]
        # A trusted client's low scorers stay in: they are its hard samples, which teach the most.
        chosen = (finding.flagged if finding.reason else vouched).nonzero()[:quota, 0]
        taken = records[name].take(finding.rows[chosen])
        poisoned, client = (
            torch.full_like(taken.labels, v) for v in (bool(finding.reason), number % CLIENT_SLOTS)
        )
        parts.append(Lessons(taken.smashed, taken.labels, poisoned, client, finding.tas[chosen]))
    lessons = Lessons.joined(parts)
    return lessons.take(torch.randperm(len(lessons), generator=generator(seed, "lessons")))
