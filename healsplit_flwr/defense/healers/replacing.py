"""Building each suspect's healed record: its unflagged samples, and substitutes for the rest."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import nn

from healsplit_flwr.defense.detection.detector import Finding
from healsplit_flwr.defense.healers.demand import FEWEST_EXAMPLES, class_errors, demand
from healsplit_flwr.defense.healers.generative.networks import CLIENT_SLOTS
from healsplit_flwr.defense.healers.lessons import Lessons
from healsplit_flwr.defense.healers.suppliers import Supplier
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Record

_MOST_LESSONS = 2560
_MOST_LESSON_VALUES = 2**25


@dataclass
class Replaced:
    records: dict[str, Record] = field(default_factory=dict)
    substitutes: dict[str, int] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    networks_changed: bool = False


def replace_flagged(
    findings: Mapping[str, Finding],
    records: Mapping[str, Record],
    server_half: nn.Module,
    supplier: Supplier,
    *,
    most: int,
    now: int,
    seed: int,
) -> Replaced:
    """A healed record holds at most `most` samples."""
    replaced, classes = Replaced(), len(next(iter(findings.values())).vouched)
    lessons = _gather_lessons(findings, records, seed)
    teachable = lessons.labels[lessons.poisoned == 0].bincount(minlength=classes) >= FEWEST_EXAMPLES
    if not teachable.any():
        return replaced
    trusted = [records[name].labels for name, found in findings.items() if not found.suspect]
    errors = class_errors(server_half, lessons.clean(), classes)
    need = demand(torch.cat(trusted).bincount(minlength=classes), errors) * teachable
    supply = supplier.prepare(lessons, server_half, now=now, seed=seed)
    generated = 0
    for name, finding in findings.items():
        if not finding.suspect:
            continue
        rows, flagged = finding.rows[:most], finding.flagged[:most]  # They are in random order.
        parts = [records[name].take(rows[~flagged])]
        if flagged.any():
            rng = generator(seed, "substitutes", name)
            labels = torch.multinomial(need, int(flagged.sum()), replacement=True, generator=rng)
            substitutes, tried = supply.draw(records[name].take(rows[flagged]), labels, rng)
            generated, replaced.substitutes[name] = generated + tried, len(substitutes)
            parts.append(substitutes)
        if len(record := Record.joined(parts)):
            replaced.records[name] = record
    accepted = sum(replaced.substitutes.values())
    replaced.metrics = {"substitutes.generated": generated, "substitutes.accepted": accepted} | supply.metrics
    replaced.networks_changed = supply.trained
    return replaced


def _gather_lessons(findings: Mapping[str, Finding], records: Mapping[str, Record], seed: int) -> Lessons:
    """Draw evenly from the clients: clean samples from the trusted ones, and flagged ones from suspects."""
    width = next(iter(records.values())).smashed[0].numel()
    quota = max(1, min(_MOST_LESSONS, _MOST_LESSON_VALUES // width) // len(records))
    parts = []
    for number, (name, finding) in enumerate(findings.items()):
        vouched = finding.vouched[records[name].labels[finding.rows]]
        # A trusted client's low scorers stay in: they are its hard samples, which teach the most.
        chosen = (finding.flagged if finding.suspect else vouched).nonzero()[:quota, 0]
        taken = records[name].take(finding.rows[chosen])
        poisoned, client = (
            torch.full_like(taken.labels, v) for v in (finding.suspect, number % CLIENT_SLOTS)
        )
        parts.append(Lessons(taken.smashed, taken.labels, poisoned, client, finding.tas[chosen]))
    lessons = Lessons.joined(parts)
    return lessons.take(torch.randperm(len(lessons), generator=generator(seed, "lessons")))
