"""Choosing, on validation data, the probability from which a model answers with the positive class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import TypeAdapter, ValidationError

from healsplit_flwr.errors import HealSplitError, unknown_name
from healsplit_flwr.runs.decisions import Estimate, share
from healsplit_flwr.runs.folder import THRESHOLD, Line, RunFolder

Rates = dict[str, Estimate]
"""Sensitivity, specificity and precision, where they are defined."""


class Unreachable(HealSplitError):
    """This model has no threshold that does what is wanted."""


@dataclass(frozen=True)
class Threshold:
    """Of two classes, a model answers `positive_class` if its probability is at least this."""

    positive_class: str
    probability: float


@dataclass(frozen=True)
class Goal:
    positive_class: str
    score: Literal["sensitivity", "precision"]
    least: float

    @staticmethod
    def stored(folder: RunFolder) -> "Goal | None":
        try:
            return (
                TypeAdapter(Goal).validate_python(found) if (found := folder.read_json(THRESHOLD)) else None
            )
        except ValidationError as error:
            raise HealSplitError(f"{folder.path / THRESHOLD} is damaged. Remove it.") from error


@dataclass(frozen=True)
class Choice:
    threshold: Threshold
    validation: Rates
    test: Rates


def choose(scores: Line, goal: Goal) -> Choice:
    """The highest threshold with that sensitivity, or the most sensitive with that precision.

    `scores` is what scores.json holds.
    """
    if goal.positive_class not in scores["classes"]:
        raise unknown_name("class", goal.positive_class, scores["classes"])
    if not (points := scores.get("thresholds")):
        raise Unreachable(
            "This run kept nothing to choose a threshold by. That takes validation samples of both classes "
            "(see validation-ratio), and a round that was scored on probabilities, not on noised counts."
        )
    values = np.array(points["values"])
    counts = {split: np.array(points[split]) for split in ("validation", "test") if split in points}
    repeats = dict.fromkeys(counts, (1, 1)) | scores.get("samples_per_patient", {})
    if goal.positive_class == scores["classes"][0]:  # It is the answer below a threshold of the other's.
        values = (1 - values[::-1]).round(15)
        counts = {split: (above[:, -1:] - above)[::-1, ::-1] for split, above in counts.items()}
        repeats = {split: each[::-1] for split, each in repeats.items()}
    false, true = counts["validation"]
    reached = true / (true[-1] if goal.score == "sensitivity" else (true + false).clip(1))
    if not (enough := reached >= goal.least).any():
        raise Unreachable(
            f"No threshold has a precision of {goal.least:.1%} on the validation data. "
            f"The most is {reached.max():.1%}."
        )
    place = int(np.argmax(enough if goal.score == "sensitivity" else true * enough))
    rates = {split: _rates(above[:, place], above[:, -1], repeats[split]) for split, above in counts.items()}
    threshold = Threshold(goal.positive_class, float(values[place]))
    return Choice(threshold, rates["validation"], rates.get("test", {}))


def current_choice(folder: RunFolder, scores: Line | None) -> Choice | None:
    """What the run's goal gives for a round's `scores`. None without a goal that is reached."""
    if not scores or not (goal := Goal.stored(folder)):
        return None
    try:
        return choose(scores, goal)
    except Unreachable:
        return None


def _rates(above: np.ndarray, sizes: np.ndarray, repeats: Sequence[float]) -> Rates:
    """Each argument has the negative and then the positive samples' figure.

    A patient's samples may all fall on one side, so the intervals count them as one (Kish's design effect).
    """
    (false, true), (negatives, positives) = above, sizes
    parts = {
        "sensitivity": (true, positives, repeats[1]),
        "specificity": (negatives - false, negatives, repeats[0]),
        "precision": (true, true + false, max(repeats)),
    }
    return {
        name: share(float(part / whole), whole / each) for name, (part, whole, each) in parts.items() if whole
    }
