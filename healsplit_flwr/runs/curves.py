"""Curves and operating points, as counts over steps of samples.

`fewest` is the smallest step. It is 1 where the coordinator holds the samples anyway.
"""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from healsplit_flwr.runs.decisions import BINS, bins_of, claims, sought

_GRID = np.linspace(0, 1, 201)
_FEWEST_IN_A_BIN = 10


def ranking_curves(
    probabilities: np.ndarray, labels: np.ndarray, positive: int, fewest: int
) -> dict[str, Any]:
    """The ROC and precision-recall curves, each as [x, y]. With more than two classes, they are means."""
    found = []
    for label in sought(labels, probabilities.shape[1], positive):
        scores = probabilities[:, label]
        counts = _counts(scores, labels == label, np.r_[np.mean(_gaps(scores), axis=0), 0])
        false, true = counts[_spaced(counts.sum(1, keepdims=True), fewest)].T
        recall, precision = true / true[-1], true[1:] / (true + false)[1:]
        found.append([[false / false[-1], recall], [recall, np.r_[precision[0], precision]]])
    if len(found) > 1:
        roc = np.mean([np.interp(_GRID, *curve) for curve, _ in found], axis=0)
        precision = np.mean([y[np.searchsorted(x, _GRID)] for _, (x, y) in found], axis=0)
        found = [[[np.r_[0, _GRID], np.r_[0, roc]], [_GRID, precision]]]
    names = "roc", "precision_recall"
    return {name: np.round(curve, 4).tolist() for name, curve in zip(names, *found, strict=True)}


def reliability_curve(probabilities: np.ndarray, labels: np.ndarray, positive: int) -> list[list[float]]:
    """For each bin, the mean probability, the share that came true, and the samples."""
    claimed, true = claims(probabilities, labels, positive)
    bins = bins_of(claimed, min(BINS, max(1, len(labels) // _FEWEST_IN_A_BIN)))
    sizes = np.bincount(bins)
    kept = sizes >= _FEWEST_IN_A_BIN
    means = [(np.bincount(bins, values)[kept] / sizes[kept]).round(6) for values in (claimed, true)]
    return [values.tolist() for values in (*means, sizes[kept])]


def operating_points(splits: Mapping[str, tuple[np.ndarray, np.ndarray]], fewest: int) -> dict[str, Any]:
    """Falling thresholds on the second class's probability, and in each split both classes' samples above.

    The thresholds are round numbers in gaps between the validation samples, whatever their labels.
    """
    gaps = zip(*_gaps(splits["validation"][0][:, 1]), strict=True)
    inner = [round(float(low + high) / 2, math.ceil(-math.log10((high - low) / 2))) for low, high in gaps]
    thresholds = np.array([*inner, 0])
    counts = {name: _counts(p[:, 1], labels == 1, thresholds) for name, (p, labels) in splits.items()}
    kept = _spaced(np.stack([part.sum(1) for part in counts.values()], 1), fewest)
    above = {name: part[kept].T.tolist() for name, part in counts.items()}
    return {"values": np.r_[1, thresholds][kept].tolist(), **above}


def _gaps(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scores below and above each cut, from the top. A tie is not cut, nor what rounding could undo."""
    ordered = np.sort(scores)[::-1]
    wide = np.flatnonzero(ordered[:-1] - ordered[1:] > 1e-9 * ordered[:-1].clip(1e-30))
    cuts = wide[np.unique(np.searchsorted(wide, _places(len(scores))).clip(max=len(wide) - 1))[: len(wide)]]
    return ordered[cuts + 1], ordered[cuts]


@cache
def _places(samples: int) -> np.ndarray:
    """Every place near either end, where thresholds are usually put, and then steps that grow by 1%."""
    half = np.unique((1.01 ** np.arange(math.log(max(samples / 2, 1), 1.01) + 1)).astype(int))
    return np.unique(np.r_[half, samples - half]) - 1


def _counts(scores: np.ndarray, hits: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """(1 + thresholds, 2): none, and then the other and the sought samples that reach each threshold."""
    parts = [np.sort(scores[rows]) for rows in (~hits, hits)]
    return np.stack([np.r_[0, len(part) - np.searchsorted(part, thresholds)] for part in parts], 1)


def _spaced(totals: np.ndarray, fewest: int) -> list[int]:
    """The rows to keep of running totals (rows, splits), so that no step holds too few samples of a split."""
    rows, kept = totals.tolist(), [0]

    def is_wide(start: int, end: int) -> bool:
        return not any(
            0 < after - before < fewest for before, after in zip(rows[start], rows[end], strict=True)
        )

    if fewest == 1:
        return list(range(len(rows)))
    for row in range(1, len(rows) - 1):
        if is_wide(kept[-1], row) and is_wide(row, -1):
            kept.append(row)
    return [*kept, len(rows) - 1]
