"""The error model's three steps, which are the same whether samples or noised sums are at hand.

`summarize` counts, the `combine_` functions turn what was counted into rates and patterns, and `apply` gives
each sample's posterior. Tensors are (samples, classes) unless stated.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.types import ErrorRate

_ANGLES = torch.linspace(0, math.pi / 2, 66)[1:-1]
RATES = _ANGLES.sin().square()
"""A site's possible rates, spaced by Jeffreys's prior."""
NOTABLE = 0.05
"""Training corrects only rates above this. Even clean data shows a few percent, because votes err too."""
EVIDENCE = 3.0
"""The gain in log-likelihood from which an explanation with more errors is believed: twenty to one."""
SHARP = 0.1
"""Votes count as sure if the surest quarter of them has at most this doubt."""
_OWN_RATE = 0.2
"""The prior chance that a site's rate is not the federation's."""
_PRIOR_ERRORS = 5.0
"""The prior's weight, in errors. A site's prior is the federation's pattern."""


def summarize(posterior: Tensor, labels: Tensor) -> Tensor:
    """(true class, declared label): the expected numbers of samples."""
    classes = posterior.shape[1]
    return posterior.new_zeros(classes, classes).index_add_(0, labels, posterior).T


def combine_rates(logs: Tensor, shared: Tensor) -> tuple[Tensor, Tensor, float]:
    """Return each site's chance of a rate of its own, its belief in each of `RATES`, and the log-likelihood.

    `logs` is (sites, rates): the log-likelihood of a site's labels at each rate. `shared` is (sites,): that
    at the federation's.
    """
    own, shared = logs.logsumexp(1) + math.log(_OWN_RATE / len(RATES)), shared + math.log(1 - _OWN_RATE)
    return (own - shared).sigmoid(), logs.softmax(1), float(own.logaddexp(shared).sum())


def combine_pattern(errors: Tensor, total: Tensor, prior: Tensor, noise: float = 0.0) -> Tensor:
    """The chance that an error on a class gives a label, which `errors` of its `total` errors did.

    If the counts are noised, the prior weighs more by the deviation of that `noise`.
    """
    return (errors + (_PRIOR_ERRORS + noise) * prior) / (total + (_PRIOR_ERRORS + noise))


def apply(chances: Tensor, right: Tensor, declared: Tensor, pattern: Tensor, rates: Tensor) -> Tensor:
    """Bayes's rule: the chances of the true class, given the votes and the label.

    `chances` are by the votes alone, and `right` is the chance of the label if the site did not err.
    `declared` marks the label, and `pattern` is the chance that an error on each other class gives it.
    """
    joint = torch.where(declared, right * (1 - rates), chances * pattern * rates)
    return functional.normalize(joint + 1e-30 * declared, p=1, eps=0)


def error_rates(beliefs: Tensor) -> list[ErrorRate]:
    """From (sites, rates): the belief in each of `RATES`."""
    low, high = (_quantile(beliefs, level) for level in (0.025, 0.975))
    return [ErrorRate(*row) for row in torch.stack([beliefs @ RATES, low, high], 1).tolist()]


def _quantile(beliefs: Tensor, level: float) -> Tensor:
    """Each of `RATES` reaches halfway to its neighbors, or a large site's interval would be one point."""
    totals = beliefs.cumsum(1)
    index = (totals < level).sum(1, keepdim=True)
    beyond = (totals.gather(1, index) - level) / beliefs.gather(1, index)
    return (_ANGLES[index] + (0.5 - beyond) * _ANGLES[0]).sin().square()[:, 0]


def stands_out(rate: ErrorRate, blur: float) -> bool:
    """Whether a site surely errs. `blur` is the votes' own doubt, which could pass for the site's errors."""
    return rate.low > min(0.5, NOTABLE + blur)
