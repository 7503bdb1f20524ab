"""measured.csv: one row for each trial, with the commit and the processor that measured it."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from healsplit_flwr.support.atomic import write_atomically
from results.trials import Trial

FILE = Path(__file__).with_name("measured.csv")
_SOURCES = {
    "accuracy": "accuracy",
    "auc": "auc",
    "best-accuracy": "best.accuracy",
    "best-auc": "best.auc",
    "backdoor": "attack_success_rate",
    "caught": "clients.attackers_caught",
    "suspected": "clients.honest_suspected",
    "relabeled": "repairs.labels_changed",
    "left-out": "repairs.samples_left_out",
    "f1": "findings.scores.f1",
    "suggestions": "findings.scores.suggestions_right",
}
"""Where each figure stands in summary.json. All are written in percent."""
_COLUMNS = (*Trial._fields, *_SOURCES, "accused", "commit", "processor")

Measured = dict[Trial, dict[str, str]]


def percent(share: float) -> str:
    return f"{100 * share:.2f}"


def figures_of(summary: Mapping[str, Any]) -> dict[str, str]:
    figures = {}
    for name, path in _SOURCES.items():
        value: Any = summary
        for key in path.split("."):
            value = (value or {}).get(key)
        if value is not None:
            figures[name] = percent(value)
    if sites := (summary.get("findings") or {}).get("sites"):
        labels, samples = (sum(site[key] for site in sites.values()) for key in ("label", "samples"))
        figures["accused"] = percent(labels / samples)
    return figures


def read(path: Path = FILE) -> Measured:
    if not path.exists():
        return {}
    with path.open(newline="") as file:
        return {
            Trial(row.pop("data"), row.pop("changes"), int(row.pop("seed")), row.pop("peer")): row
            for row in csv.DictReader(file)
        }


def write(rows: Measured, path: Path = FILE) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(trial._asdict() | rows[trial] for trial in sorted(rows))
    write_atomically(path, text.getvalue().encode())
