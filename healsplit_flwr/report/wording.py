"""A run's scores in words, the same in the terminal and on the page."""

from collections.abc import Mapping
from typing import Any

from healsplit_flwr.runs.thresholds import Choice, Rates

_LABELS = {
    "auc": "AUC",
    "average_precision": "Average precision",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "log_loss": "Log loss",
    "calibration_error": "Calibration error",
}
_LOPSIDED = 0.6
"""If one class has this share of the samples, always answering it passes for skill."""


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1%}"


def label_of(key: str) -> str:
    return _LABELS[key]


def number(key: str, value: float) -> str:
    return f"{value:.3f}" if key in ("auc", "average_precision", "log_loss") else percent(value)


def interval(key: str, scores: Mapping[str, Any]) -> str:
    return " to ".join(number(key, end) for end in scores.get("intervals", {}).get(key, ()))


def with_interval(key: str, scores: Mapping[str, Any]) -> str:
    if scores.get(key) is None:
        return ""
    return number(key, scores[key]) + (f" ({ends})" if (ends := interval(key, scores)) else "")


def ordered_scores(scores: Mapping[str, Any]) -> list[str]:
    """The keys of the scores that a run has, beginning with the one that suits its data."""
    ranking, accuracy, balanced = ["auc", "average_precision"], "accuracy", "balanced_accuracy"
    counts = [balanced, accuracy] if (scores.get("majority_rate") or 0) >= _LOPSIDED else [accuracy, balanced]
    first = [*ranking, *counts] if "positive_class" in scores else [*counts, *ranking]
    return [key for key in (*first, "log_loss", "calibration_error") if scores.get(key) is not None]


def headline(scores: Mapping[str, Any]) -> str:
    """Such as "AUC 0.812"."""
    key = (ordered_scores(scores) or ["accuracy"])[0]
    name = "AUC" if key == "auc" else label_of(key).lower()
    return f"{name} {'n/a' if scores.get(key) is None else number(key, scores[key])}"


def threshold_lines(choice: Choice) -> list[str]:
    cut = choice.threshold
    lines = [f"Threshold    {cut.positive_class!r} from a probability of {cut.probability}"]
    for split, rates in (("validation", choice.validation), ("test", choice.test)):
        told = ", ".join(f"{name} {text}" for name, text in rates_in_words(rates).items())
        lines += [f"  On {split} data: {told}"] * bool(rates)
    return lines


def rates_in_words(rates: Rates) -> dict[str, str]:
    return {name: f"{value:.1%} ({low:.1%} to {high:.1%})" for name, (value, low, high) in rates.items()}
