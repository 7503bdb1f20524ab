"""Where a site's wrong labels fall. Tensors are (samples, classes)."""

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.defense.labels import bayes


def pattern_chances(posterior: Tensor, labels: Tensor, sites: Tensor) -> Tensor:
    """For each other class: the chance that an error on that class gives the sample's label.

    A site's pattern starts from the federation's, and that from how often each label is used. A sample is
    left out of the counts by which it is judged, or one odd sample would confirm its own error. Samples past
    the end of `posterior` are in no count.
    """
    count, classes = posterior.shape
    others, used = labels[:, None] != torch.arange(classes), labels[:count].bincount(minlength=classes) + 1.0
    errors = functional.pad(posterior, (0, 0, 0, len(labels) - count)) * others
    chances = _counted(errors, labels, used[labels, None] / (used.sum() - used))
    if len(sizes := sites.unique(return_counts=True)[1]) > 1:
        for rows in sites.argsort(stable=True).split(sizes.tolist()):
            chances[rows] = _counted(errors[rows], labels[rows], chances[rows])
    return chances * others


def _counted(errors: Tensor, labels: Tensor, prior: Tensor) -> Tensor:
    counts = bayes.summarize(errors, labels).T
    same, total = ((part - errors).clamp_min(0) for part in (counts[labels], counts.sum(0)))
    return bayes.combine_pattern(same, total, prior)
