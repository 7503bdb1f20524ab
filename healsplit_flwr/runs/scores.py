"""The lines of verdicts.jsonl, and the scores that follow from them. None means undefined or unknown."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from healsplit_flwr.config.server import MIN_CLIENTS
from healsplit_flwr.runs.decisions import NAMES
from healsplit_flwr.runs.folder import Line, now
from healsplit_flwr.types import Verdict

Truth = Mapping[str, Mapping[int, int]]
"""A round's attackers, each with the position and the declared label of the samples that it poisoned."""
_FEW_REPAIRS = 0.02
_RANKED = "validation_tolerant_loss"
_LATEST = (
    *("accuracy", "balanced_accuracy", "majority_rate", *NAMES, "intervals", "positive_class"),
    *("validation_accuracy", "validation_log_loss", _RANKED, "attack_success_rate"),
)


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def classification(confusion: np.ndarray | None) -> dict[str, float | None]:
    """Score a confusion matrix (true class, predicted class). Absent classes do not count in the balance."""
    counts = np.zeros((1, 1)) if confusion is None else confusion
    sizes = counts.sum(1)
    recalls = counts.diagonal()[sizes > 0] / sizes[sizes > 0]
    return {
        "accuracy": ratio(counts.trace(), sizes.sum()),
        "balanced_accuracy": ratio(recalls.sum(), len(recalls)),
        "majority_rate": ratio(sizes.max(), sizes.sum()),
    }


def chance_accuracy(confusion: np.ndarray) -> float | None:
    """The accuracy that guessing may reach on these samples with some luck."""
    if not (count := int(confusion.sum())):
        return None
    chance = 1 / len(confusion)
    return chance + min(2 * (chance * (1 - chance) / count) ** 0.5, (1 - chance) / 4)


def confusion_of(labels: np.ndarray, answers: np.ndarray, classes: int) -> np.ndarray:
    return np.bincount(labels * classes + answers, minlength=classes**2).reshape(classes, classes)


def breakdown(classes: Sequence[str], confusion: np.ndarray, sites: Mapping[str, tuple[int, int]]) -> Line:
    """What scores.json holds. `sites` has each one's right answers and test samples."""
    scored = {
        name: {"test_samples": size, "accuracy": ratio(right, size)} for name, (right, size) in sites.items()
    }
    return {"classes": list(classes), "confusion": confusion.tolist(), "sites": scored}


def best_round(metrics: Sequence[Line], *, by_loss: bool = True) -> Line | None:
    """Each round takes the place of the best so far, unless it does worse on the validation data."""

    def better(best: Line, line: Line) -> Line:
        if by_loss and _losses_compare(best, line):
            return line if line[_RANKED] <= best[_RANKED] else best
        return line if line["validation_accuracy"] >= best["validation_accuracy"] else best

    scored = [line for line in metrics if line.get("validation_accuracy") is not None]
    return reduce(better, scored) if scored else None


def _losses_compare(best: Line, line: Line) -> bool:
    """Where wrong labels follow a pattern, even the tolerant loss favors a model that has learned little.

    So it decides neither against a clear gap in accuracy, nor where the defense found wrong samples and the
    validation labels look wrong too, by twenty to one.
    """
    if best.get(_RANKED) is None or line.get(_RANKED) is None:
        return False
    accuracy, samples = best["validation_accuracy"], line["validation_samples"]
    close = (line["validation_accuracy"] - accuracy) ** 2 <= accuracy * (1 - accuracy) / samples
    doubted = samples * (line["validation_log_loss"] - line[_RANKED]) > np.log(20)
    return close and not (doubted and any(line.get("by_class", {}).get("flagged", ())))


def verdict_lines(
    server_round: int,
    verdicts: Mapping[str, Verdict],
    samples: Mapping[str, int],
    truth: Truth | None,
    *,
    applied: bool,
) -> list[Line]:
    """Join the verdicts to a simulation's truth. The two meet nowhere but in this module."""
    lines = []
    for name, verdict in sorted(verdicts.items()):
        line: Line = {"round": server_round, "time": now(), "client": name, "outcome": verdict.outcome}
        line |= {"reason": verdict.reason, "applied": applied or verdict.outcome == "failed"}
        line |= {"samples": samples.get(name, 0), "flagged": len(verdict.flagged)}
        line["relabeled"] = len(verdict.relabeled)
        if truth is not None:
            poisoned = set(truth.get(name, ())) if name in samples else set()
            line |= {"attacker": name in truth, "poisoned": len(poisoned)}
            line["flagged_poisoned"] = len(poisoned.intersection(verdict.flagged))
            line["relabeled_poisoned"] = len(poisoned.intersection(verdict.relabeled))
        lines.append(line)
    return lines


def poison_by_class(verdicts: Mapping[str, Verdict], truth: Truth, classes: int) -> dict[str, list[int]]:
    """How many poisoned samples came under each label, and how many of those were flagged."""
    poisoned, found = [0] * classes, [0] * classes
    for name, labels in truth.items():
        if name in verdicts and verdicts[name].outcome != "failed":
            flagged = {*verdicts[name].flagged, *verdicts[name].relabeled}
            for row, label in labels.items():
                poisoned[label] += 1
                found[label] += row in flagged
    return {"poisoned": poisoned, "flagged_poisoned": found}


def detection(verdicts: Sequence[Line], *, inspects_samples: bool) -> dict[str, Any]:
    known = [line for line in verdicts if "attacker" in line]
    searched = known if inspects_samples else []
    hits = _total(searched, "flagged_poisoned", "relabeled_poisoned")
    flagged, poisoned = _total(searched, "flagged", "relabeled"), _total(searched, "poisoned")
    played = [line for line in known if line["outcome"] != "failed"]
    attackers = [_is_caught(line) for line in played if line["attacker"]]
    honest = [_is_suspected(line) for line in played if not line["attacker"]]
    return {
        "detection": {"precision": ratio(hits, flagged), "recall": ratio(hits, poisoned)},
        "clients": {
            "attackers_caught": ratio(sum(attackers), len(attackers)),
            "honest_suspected": ratio(sum(honest), len(honest)),
        },
    }


def _is_suspected(line: Line) -> bool:
    if line["outcome"] != "repaired" or not line["samples"]:  # Of sums, nobody sees which were repaired.
        return bool(line["outcome"] != "kept")
    return _total([line], "flagged", "relabeled") > max(1, _FEW_REPAIRS * line["samples"])


def _is_caught(line: Line) -> bool:
    """A repair counts if it reached most of the poison."""
    most = 2 * _total([line], "flagged_poisoned", "relabeled_poisoned") > max(2, line["poisoned"])
    return most if line["outcome"] == "repaired" and line["samples"] else _is_suspected(line)


def nested(flat: Mapping[str, Any]) -> Line:
    """Turn `a.b` keys into tables."""
    line: Line = {}
    for key, value in flat.items():
        table, _, last = key.rpartition(".")
        (line.setdefault(table, {}) if table else line)[last] = value
    return line


def summarize(
    metrics: Sequence[Line], verdicts: Sequence[Line], *, inspects_samples: bool, by_loss: bool = True
) -> Line:
    last = metrics[-1]

    def total(table: str, key: str) -> float:
        return sum(line.get(table, {}).get(key, 0) for line in metrics)

    summary = {"rounds": last["round"], **{key: last[key] for key in _LATEST if key in last}}
    if best := best_round(metrics, by_loss=by_loss):
        summary["best"] = {"round": best["round"]} | {key: best[key] for key in _LATEST if key in best}
    summary["rounds_discarded"] = sum("model_discarded" in line for line in metrics)
    finished = Counter(line["round"] for line in verdicts if inspects_samples and line["outcome"] != "failed")
    unguarded = {line["round"] for line in metrics if "unguarded" in line}
    summary["rounds_undefended"] = len(unguarded | {key for key, n in finished.items() if n < MIN_CLIENTS})
    bar = last.get("chance_accuracy")
    summary["no_better_than_chance"] = None if bar is None else last["validation_accuracy"] <= bar
    summary |= detection(verdicts, inspects_samples=inspects_samples)
    unjudged = [line["unjudged"] for line in metrics if "unjudged" in line]
    summary["detection"]["unjudged"] = ratio(sum(unjudged), len(unjudged))
    suspected: dict[str, int] = {}
    for line in verdicts:
        if line["outcome"] != "kept":
            suspected[line["client"]] = suspected.get(line["client"], 0) + 1
    summary["clients"]["rounds_suspected"] = dict(sorted(suspected.items()))
    summary["clients"]["attackers"] = (
        sorted({line["client"] for line in verdicts if line["attacker"]})
        if "attacker" in verdicts[0]
        else None
    )
    summary["substitutes"] = {
        key: int(total("substitutes", key)) for key in ("generated", "accepted", "trained_on")
    }
    repaired = [line for line in verdicts if line["outcome"] == "repaired"]
    summary["repairs"] = {
        "labels_changed": ratio(_total(verdicts, "relabeled"), _total(verdicts, "samples")),
        "samples_left_out": ratio(_total(repaired, "flagged"), _total(verdicts, "samples")),
    }
    split = [line["camps"] for line in metrics if "camps" in line]
    summary["camps"] = {"rounds": len(split), "latest": split[-1] if split else []}
    summary["seconds"] = {
        key: round(total("seconds", key), 3) for key in ("total", "training", "defense", "evaluation")
    }
    return summary


def _total(verdicts: Sequence[Line], *keys: str) -> int:
    return sum(line[key] for line in verdicts for key in keys)
