"""Every stored format, and how an older one is read as today's. No other module knows an old format.

A migration runs in memory when something is opened, so that opening never changes a user's files.
docs/run-folder.md lists the formats, and tests/release holds files of each.
"""

import json
import tomllib
from pathlib import Path
from typing import Any

from healsplit_flwr.errors import HealSplitError

Stored = dict[str, Any]
FORMATS = {"run": 3, "sweep": 3, "checkpoint": 2, "model": 3}
"""What this release writes."""
UNRECORDED = "(sites that an earlier release did not record)"

_BY_POSITION: Stored = {"split-by": "position", "correct-test": True, "reading": "earlier"}
"""Up to format 2, a sample's position decided its split, so the very same rows must be read again.

Corrections also reached the test samples.
"""
_UNWRITTEN_DEFAULTS: Stored = {
    **_BY_POSITION,
    **{f"columns.{name}": name for name in ("label", "text", "site", "split", "group")},
    **dict.fromkeys(("columns.id", "columns.ignore", "interpolation", "corrections", "start-from"), ""),
    **dict.fromkeys(("nested-classes", "unfreeze", "tensorboard"), False),
    **dict.fromkeys(("weight-decay", "window", "link.round-trip-ms", "link.mbit-per-second"), 0),
    **dict.fromkeys(("columns.numbers", "columns.categories", "columns.dates"), ""),
    "columns.true-label": "true_label",
    "pretrained-rate": 0.05,
    "augment": "",
    "schedule": "constant",
    "findings": "share",
    "min-clients": 1,
    "head": "mlp",
    "release": "smashed-data",
    "labels": "",
    "positive-class": "",
    "privacy.epsilon": 8.0,
    "ray.holders": 0,
    "gray-bits": 0,
}
"""Runs of formats 1 and 2 lacked these settings, or left them out where they had these values."""
_FIRST_RELEASE: Stored = {"defense.variant": "paper", "findings": "off"}
"""Format 1 had only the paper's defense, and no findings."""


def format_of(kind: str, found: Any, path: Path) -> int:
    """Refuse a format that this release does not know."""
    if found not in range(1, FORMATS[kind] + 1):
        raise HealSplitError(
            f"{path} has {kind} format {found}, and this release reads formats up to {FORMATS[kind]}. "
            "Upgrade healsplit-flwr."
        )
    return int(found)


def implied_settings(run_format: int) -> Stored:
    """What a run's settings.toml means without saying so."""
    if run_format == 1:
        defense = {"defense.trust": "peers", "defense.detector": "tas", "defense.healer": "generative"}
        # Its top folders were always classes, never sites.
        return _UNWRITTEN_DEFAULTS | _FIRST_RELEASE | defense | {"nested-classes": True, "root-dir": ""}
    return _UNWRITTEN_DEFAULTS if run_format == 2 else {}


def run_id(header: Stored) -> str:
    """Formats 1 and 2 had none. A deployment plays one run at a time, so the time of its start will do."""
    return str(header.get("id", header.get("created")))


def ranks_by_loss(run_format: int) -> bool:
    """Up to format 2, the best round was that of the highest validation accuracy."""
    return run_format > 2


def log_line(run_format: int, line: Stored) -> Stored:
    """A line of metrics.jsonl or verdicts.jsonl."""
    if run_format > 1 or "outcome" not in line:
        return line
    return {"relabeled": 0} | ({"relabeled_poisoned": 0} if "attacker" in line else {}) | line


def summary(run_format: int, stored: Stored) -> Stored:
    if run_format > 2:
        return stored
    repairs, camps = {"labels_changed": 0.0, "samples_left_out": 0.0}, {"rounds": 0, "latest": []}
    if "findings" in stored:
        stored = stored | {
            "findings": {"labels": "judged", "wrong_labels": {}, "synonyms": []} | stored["findings"]
        }
    return {
        "repairs": repairs,
        "camps": camps,
        "rounds_undefended": None,
        "no_better_than_chance": None,
    } | stored


def sweep_header(stored: Stored, path: Path) -> Stored:
    """`defaults` are those of the sweep's first release, so that new cells compare with the old."""
    found = format_of("sweep", stored.get("format"), path)
    earlier: Stored = {"head": "mlp", "learning-rate": 0.002, "release": "smashed-data"}
    earlier |= _BY_POSITION | (_FIRST_RELEASE if found == 1 else {})
    return {"defaults": earlier | {"by-dataset": {"table": {"model": "mlp"}}}} | stored


def model_header(stored: Stored, path: Path) -> Stored:
    """Format 1 had only images and no frozen half. Format 2 had one head, and could leave keys out."""
    format_of("model", stored["format"], path)
    task = {"interpolation": "bilinear", "kind": "image", "layout": "", "backbone": None} | stored["task"]
    task["backbone"] = task["backbone"] and {"recipe": ""} | task["backbone"]
    return (
        {"frozen": "", "learned_from": _sites_of_the_run(path.parent) if stored["format"] < 3 else ()}
        | stored
        | {"model": {"unfreeze": False, "head": "mlp"} | stored["model"], "task": task}
    )


def _sites_of_the_run(run: Path) -> list[str]:
    """Models of formats 1 and 2 did not record their sites. The run's folder may have them."""
    try:
        with (run / "verdicts.jsonl").open("rb") as lines:
            names = {json.loads(line)["client"] for line in lines if line.endswith(b"\n")}
        began_afresh = not tomllib.loads((run / "settings.toml").read_text()).get("start-from")
    except (OSError, KeyError, TypeError, ValueError):
        return [UNRECORDED]
    return sorted(names if began_afresh else {*names, UNRECORDED})


def checkpoint(found: int, state: Stored) -> Stored:
    if found == 1:
        state = {"frozen": "", "windows": {}} | state
        if isinstance(strategy := state["strategy"], dict) and "history" in strategy:
            state["strategy"] = strategy | {"history": _defense_history(strategy["history"])}
    return state


def _defense_history(stored: Stored) -> Stored:
    """Label errors were kept as `label_errors` for streamed labels, and as `audits` for deposited ones."""
    tables, audits = stored.get("label_errors", {}).get("tables", {}), stored.get("audits", {})
    rates = {name: 1 - float(table.diagonal().mean()) for name, table in tables.items()}
    labels = {"rates": rates, "tables": tables, "soft_labels": audits.get("advice", {}), "basis": ""}
    labels["distrusted"] = audits.get("distrusted", [])
    return {"screen": None, "screened": [], "clashes": {}, "plugins": {}, "labels": labels} | stored
