"""Federated scores from noised counts. A score that the noise would swamp is left out."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from healsplit_flwr.privacy.ledger import Sums, Terms

SHARE = 0.02
"""Of a run's squared mu. Each of the two counts gets half."""
_LOG_ODDS = torch.linspace(-4, 4, 9)
_CLEAR = 5
"""A count is divided by only if it is so many deviations of its noise."""


def count_answers(logits: Tensor, labels: Tensor, groups: Tensor) -> Sums:
    """Wrong and right answers, overall and by class. Two classes are counted by their log odds instead.

    `groups` numbers each sample's patient, whose samples count as one together.
    """
    weights, right = 1 / groups.bincount()[groups].double(), (logits.argmax(1) == labels).long()
    classes = logits.shape[1]
    bins = torch.bucketize(logits[:, 1] - logits[:, 0], _LOG_ODDS) if classes == 2 else right
    overall = weights.new_zeros(2).index_add_(0, right, weights)
    by_class = weights.new_zeros(_shape(classes)).index_put_((labels, bins), weights, accumulate=True)
    return {"overall": (overall, 1, SHARE / 2), "by class": (by_class, 1, SHARE / 2)}


def pool_answers(answers: Sequence[tuple[Terms, Any]], classes: int) -> dict[str, float | None]:
    """`accuracy_noise` is the standard deviation that the noise adds to the accuracy."""
    overall, by_class, variance = np.zeros(2), np.zeros(_shape(classes)), 0.0
    for terms, answer in answers:
        with suppress(LookupError, OverflowError, TypeError, ValueError):
            own = [np.array(answer[name], float) for name in ("overall", "by class")]
            if [p.shape for p in own if (np.abs(p) < 1e12).all()] == [overall.shape, by_class.shape]:
                overall, by_class = overall + own[0], by_class + own[1]
                variance += 2 / SHARE / terms.mu**2
    scores: dict[str, float | None] = dict.fromkeys(("accuracy", "balanced_accuracy", "majority_rate"))
    if (total := overall.sum()) > _CLEAR * math.sqrt(2 * variance):
        scores["accuracy"] = accuracy = _share(overall[1] / total)
        scores["accuracy_noise"] = math.sqrt(variance) * math.hypot(accuracy, 1 - accuracy) / float(total)
    if (sizes := by_class.sum(1)).min() > _CLEAR * math.sqrt(by_class.shape[1] * variance):
        shares, half = by_class / sizes[:, None], by_class.shape[1] // 2
        recalls = [shares[0, :half].sum(), shares[1, half:].sum()] if classes == 2 else shares[:, 1]
        scores |= {
            "balanced_accuracy": _share(np.mean(recalls)),
            "majority_rate": _share(sizes.max() / sizes.sum()),
        }
        if classes == 2:
            scores["auc"] = _share(shares[1] @ (shares[0].cumsum() - shares[0] / 2))
    return scores


def _shape(classes: int) -> tuple[int, int]:
    return classes, len(_LOG_ODDS) + 1 if classes == 2 else 2


def _share(value: Any) -> float:
    return min(1.0, max(0.0, float(value)))
