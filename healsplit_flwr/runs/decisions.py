"""The scores on which a decision rests, from probabilities (samples, classes) and labels (samples,).

An interval comes from each sample's influence on the score, which for the AUC is DeLong's method. So it
takes one sort and no random draw. It covers the luck of the test samples, not that of training.
`patients` numbers each sample's patient from 0. Their samples are not independent, so their influences are
added up first.
"""

from typing import Any, NamedTuple

import numpy as np

NAMES = ("auc", "average_precision", "log_loss", "calibration_error")
BINS = 10
_EPSILON = np.finfo(np.float64).eps


class Estimate(NamedTuple):
    """A score and its 95% interval."""

    value: float
    low: float
    high: float


def score(
    probabilities: np.ndarray, labels: np.ndarray, positive: int = 1, patients: np.ndarray | None = None
) -> dict[str, Any]:
    """Each of `NAMES`, or None where it is undefined, and under "intervals" the [low, high] of the others.

    With two classes, `positive` is the one that is sought. With more, the AUC and the average precision are
    means over the classes that occur, each against the rest.
    """
    found: dict[str, Estimate] = {}
    if is_scorable(probabilities):
        probabilities = probabilities.astype(np.float64)
        patients = np.arange(len(labels)) if patients is None else patients
        found = _ranking(probabilities, labels, positive, patients)
        found["log_loss"] = _log_loss(probabilities, labels, patients)
        found["calibration_error"] = _calibration_error(*claims(probabilities, labels, positive), patients)
    values = {name: found[name].value if name in found else None for name in NAMES}
    return values | {"intervals": {name: [low, high] for name, (_, low, high) in found.items()}}


def gain(
    probabilities: np.ndarray, rival: np.ndarray, labels: np.ndarray, patients: np.ndarray
) -> Estimate | None:
    """The lead over a `rival` on the same samples: in AUC for two classes, and else in accuracy."""
    if not (is_scorable(probabilities) and is_scorable(rival)):
        return None
    two = probabilities.shape[1] == 2
    if (few := min(_count(patients[labels == n]) for n in (0, 1)) if two else _count(patients)) < 2:
        return None
    if two:
        (own, on_own), (other, on_other) = (
            _against_the_rest(p[:, 1], labels == 1) for p in (probabilities, rival)
        )
        lead, influences = float(own[0] - other[0]), on_own[0] - on_other[0]
    else:
        leads = (probabilities.argmax(1) == labels).astype(float) - (rival.argmax(1) == labels)
        lead, influences = float(leads.mean()), (leads - leads.mean()) / len(labels)
    reach = _quantile(few) * _deviation(influences, patients)
    return Estimate(lead, max(lead - reach, -1.0), min(lead + reach, 1.0))


def is_scorable(probabilities: np.ndarray) -> bool:
    return bool(len(probabilities) and np.isfinite(probabilities).all())


def sought(labels: np.ndarray, classes: int, positive: int) -> list[int]:
    """The classes that are ranked against the rest."""
    present = np.unique(labels).tolist()
    return [] if len(present) < 2 else [positive] if classes == 2 else present


def claims(probabilities: np.ndarray, labels: np.ndarray, positive: int) -> tuple[np.ndarray, np.ndarray]:
    """The probability of the positive class, or else of the answer, and whether that came true."""
    if probabilities.shape[1] == 2:
        return probabilities[:, positive], labels == positive
    return probabilities.max(1), labels == probabilities.argmax(1)


def bins_of(claimed: np.ndarray, bins: int = BINS) -> np.ndarray:
    """Bins of equal counts: of equal widths, one would hold nearly all samples of a rare outcome."""
    return np.searchsorted(np.percentile(claimed, np.linspace(0, 100, bins + 1))[1:-1], claimed)


def losses(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return -np.log(probabilities[np.arange(len(labels)), labels].clip(_EPSILON, 1 - _EPSILON))


def tolerant_loss(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The log loss if some share of the labels was drawn at random, for the share that fits best.

    Wrong labels punish a model for being sure and right, so their plain log loss favors an untrained one.
    """
    from scipy.optimize import minimize_scalar

    own, by_chance = np.exp(-losses(probabilities, labels)), np.bincount(labels)[labels] / len(labels)

    def loss(wrong: float) -> float:
        return float(-np.log((1 - wrong) * own + wrong * by_chance).mean())

    return min(loss(0), float(minimize_scalar(loss, bounds=(0, 1)).fun))


def share(value: float, trials: float, quantile: float = 1.96) -> Estimate:
    """Wilson's interval."""
    pull = quantile**2 / trials
    middle, reach = value + pull / 2, np.sqrt(pull * value * (1 - value) + pull**2 / 4)
    low, high = (float(middle + sign * reach) / (1 + pull) for sign in (-1, 1))
    return Estimate(value, min(max(low, 0.0), value), max(min(high, 1.0), value))


def _ranking(
    probabilities: np.ndarray, labels: np.ndarray, positive: int, patients: np.ndarray
) -> dict[str, Estimate]:
    if not (classes := sought(labels, probabilities.shape[1], positive)):
        return {}
    values, influences = np.zeros(2), np.zeros((2, len(labels)))
    for label in classes:
        value, influence = _against_the_rest(probabilities[:, label], labels == label)
        values, influences = values + value, influences + influence
    # All but the largest class: these few patients are what the variance is estimated from.
    few = _count(patients[labels != np.bincount(labels).argmax()])
    found = {}
    for name, total, influence in zip(NAMES, values, influences / len(classes), strict=False):
        mean, variance = min(float(total) / len(classes), 1.0), _deviation(influence, patients) ** 2
        trials = mean * (1 - mean) / variance if variance > _EPSILON and 0 < mean < 1 else few
        found[name] = share(mean, trials, _quantile(few))
    return found


def _against_the_rest(scores: np.ndarray, hits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The AUC and the average precision (2,), and how much each sample moves them (2, samples)."""
    _, level, sizes = np.unique(-scores, return_inverse=True, return_counts=True)
    ones = np.bincount(level, hits)
    zeros, positives, negatives = sizes - ones, hits.sum(), (~hits).sum()
    beaten = 1 - (zeros.cumsum() - zeros / 2) / negatives
    beating = (ones.cumsum() - ones / 2) / positives
    auc = ones @ beaten / positives
    on_auc = np.where(hits, (beaten[level] - auc) / positives, (beating[level] - auc) / negatives)

    precision = ones.cumsum() / sizes.cumsum()
    average = ones @ precision / positives
    # A sample also changes the precision of every positive at or below its level.
    weight = ones / sizes.cumsum()
    gain, loss = ((weight * part)[::-1].cumsum()[::-1] for part in (1 - precision, precision))
    on_average = np.where(hits, (precision - average + gain)[level], -loss[level]) / positives
    return np.array([auc, average]), np.stack([on_auc, on_average])


def _log_loss(probabilities: np.ndarray, labels: np.ndarray, patients: np.ndarray) -> Estimate:
    """A few large losses make up much of the mean, so the interval is even on a logarithmic scale."""
    each = losses(probabilities, labels)
    mean, count = float(each.mean()), _count(patients)
    deviation = _deviation((each - mean) / len(each), patients) * np.sqrt(count / max(count - 1, 1))
    factor = float(np.exp(_quantile(count) * deviation / mean))
    return Estimate(mean, mean / factor, mean * factor)


def _calibration_error(claimed: np.ndarray, true: np.ndarray, patients: np.ndarray) -> Estimate:
    """Luck alone makes it positive, so the interval reaches down by all that luck may have added."""
    bins, gaps = bins_of(claimed), (true - claimed) / len(claimed)
    error = float(np.abs(np.bincount(bins, gaps)).sum())
    noise = np.array([_deviation(gaps * (bins == number), patients) for number in range(BINS)])
    reach = _quantile(_count(patients)) * float(np.linalg.norm(noise))
    luck = float(np.sqrt(2 / np.pi) * noise.sum() + np.sqrt(1 - 2 / np.pi) * reach)
    return Estimate(error, max(error - luck, 0.0), min(error + reach, 1.0))


def _deviation(influences: np.ndarray, patients: np.ndarray) -> float:
    return float(np.linalg.norm(np.bincount(patients, influences)))


def _count(patients: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(patients)))


def _quantile(samples: int) -> float:
    from scipy.special import stdtrit  # It would slow down `--help`.

    return float(stdtrit(max(samples - 1, 1), 0.975))
