"""All that is kept of a model's probabilities for the held-out samples.

Under federated evaluation the main server computes it, and the coordinator gets nothing else. So nothing in
it may then stand for a single sample.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from healsplit_flwr.runs.curves import operating_points, ranking_curves, reliability_curve
from healsplit_flwr.runs.decisions import NAMES, is_scorable, losses, score, tolerant_loss
from healsplit_flwr.runs.scores import confusion_of

FEWEST_SAMPLES, FEWEST_RARE = 10, 5
"""Of the sites' samples, no score or step covers fewer, and no ranking fewer outside the largest class."""
_AFFIRMING = ("1", "true", "yes", "positive")


class Predictions(NamedTuple):
    probabilities: np.ndarray
    """(samples, classes)"""
    labels: np.ndarray
    patients: np.ndarray | None = None
    """Each sample's, numbered from 0, where they are known."""

    @property
    def pair(self) -> tuple[np.ndarray, np.ndarray]:
        return self.probabilities, self.labels

    @property
    def confusion(self) -> np.ndarray:
        """(true class, predicted class)"""
        return confusion_of(self.labels, self.probabilities.argmax(1), self.probabilities.shape[1])

    def take(self, rows: Any) -> "Predictions":
        patients = None if self.patients is None else self.patients[rows]
        return Predictions(self.probabilities[rows], self.labels[rows], patients)

    @staticmethod
    def joined(parts: Sequence["Predictions"]) -> "Predictions":
        return Predictions(*map(np.concatenate, zip(*(part.pair for part in parts), strict=True)))


def positive_class(classes: Sequence[str], sizes: np.ndarray, wanted: str = "") -> int:
    """Of two classes the `wanted` one, or one with a name such as 1 or yes, or else the rarer."""
    if wanted:
        return classes.index(wanted)
    named = [place for place, name in enumerate(classes) if name.casefold() in _AFFIRMING]
    return named[0] if len(named) == 1 else int(sizes[1] <= sizes[0])


def assess(
    test: Predictions,
    validation: Predictions,
    sites: Mapping[str, Predictions],
    classes: Sequence[str],
    *,
    positive_name: str = "",
    private: bool = False,
) -> dict[str, Any]:
    """The round's `metrics`, the scores of the `sites`, and `details`. Each site has a part of `test`."""
    fewest = FEWEST_SAMPLES if private else 1
    sizes = np.bincount(np.r_[test.labels, validation.labels], minlength=len(classes))
    positive = positive_class(classes, sizes, positive_name) if len(classes) == 2 else 1

    def is_told(part: Predictions) -> bool:
        return len(part.labels) >= fewest and is_scorable(part.probabilities)

    def is_ranked(part: Predictions) -> bool:
        rare = len(part.labels) - np.bincount(part.labels, minlength=1).max()
        return is_told(part) and rare >= (FEWEST_RARE if private else 1)

    def scored(part: Predictions) -> dict[str, Any]:
        found = score(*part.pair, positive, part.patients)
        for name in () if is_ranked(part) else NAMES[:2] if is_told(part) else NAMES:
            found[name] = None
            found["intervals"].pop(name, None)
        return found

    metrics = scored(test)
    details: dict[str, Any] = {}
    if is_told(validation):
        metrics["validation_samples"] = len(validation.labels)
        metrics["validation_log_loss"] = float(losses(*validation.pair).mean())
        metrics["validation_tolerant_loss"] = tolerant_loss(*validation.pair)
    if len(classes) == 2:
        metrics["positive_class"] = classes[positive]
    if is_told(test):
        details["curves"] = {"reliability": reliability_curve(*test.pair, positive)}
        details["curves"] |= ranking_curves(*test.pair, positive, fewest) if is_ranked(test) else {}
    if len(classes) == 2 and is_ranked(validation):
        splits = {"validation": validation} | ({"test": test} if is_ranked(test) else {})
        details["thresholds"] = operating_points({name: part.pair for name, part in splits.items()}, fewest)
        details["samples_per_patient"] = {name: _samples_per_patient(part) for name, part in splits.items()}
    by_site = {name: scored(sites[name]) for name in _told(sites, fewest)}
    return {"metrics": metrics, "sites": by_site, "details": details}


def _samples_per_patient(part: Predictions) -> list[float]:
    """For each of two classes, how many of its samples the patient of one of them has, on average."""
    patients = np.arange(len(part.labels)) if part.patients is None else part.patients
    counts = (np.bincount(patients[part.labels == label]) for label in (0, 1))
    return [float(own @ own / own.sum()) for own in counts]


def _told(sites: Mapping[str, Predictions], fewest: int) -> list[str]:
    """The whole less the other sites would give a small site away, so the next smallest stays untold too."""
    told, hidden = [], 0
    for size, name in sorted((len(part.labels), name) for name, part in sites.items()):
        if size < fewest or 0 < hidden < fewest:
            hidden += size
        else:
            told.append(name)
    return told
