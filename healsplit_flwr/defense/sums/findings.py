"""A site's opinion on its own labels. It never leaves the site, and so costs no privacy."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.defense.labels.error_model import ErrorModel, fit_errors
from healsplit_flwr.defense.labels.held_out import judge_held_out
from healsplit_flwr.defense.sums.reliability import OVER_CHANCE
from healsplit_flwr.defense.sums.requests import Request, shapes
from healsplit_flwr.types import ErrorRate

_MOST_BLUR, _LEAST_RIGHT = 0.25, 0.4
"""With blurrier votes or fewer right labels, the tallies may have taken a weak head for errors."""
_PASSES = 3
"""A site cannot train the head again on its posteriors, so it refits the votes' clusters this many times."""


@dataclass(frozen=True)
class Opinion:
    posterior: Tensor
    """(samples, classes): the chances of the true class. A sample that cannot be judged keeps its label."""
    rate: ErrorRate | None
    """None where the labels cannot be judged."""


def apply(
    request: Request,
    features: Tensor,
    labels: Tensor,
    *,
    classes: int,
    held_out: int = 0,
    validation: int = 0,
) -> Opinion:
    """`request` is one of `Combiner.closing`. The last `held_out` samples are judged, and teach nothing.

    The first `validation` of those are for validation, and the rest for testing.
    """
    shapes(request, classes, features.shape[1])
    given, own, sites = request.tensors, len(labels) - held_out, torch.zeros_like(labels)
    if own > 1 and {"weight", "bias"} <= given.keys():
        votes = functional.linear(features.float(), given["weight"].float(), given["bias"].float())
        votes = votes.nan_to_num(0, 0, 0)
        if model := _fit(votes[:own], labels[:own], dirty="rate" in given, systematic="pattern" in given):
            rest = votes[own:], labels[own:], sites[own:], torch.arange(held_out) >= validation
            others = [judge_held_out(model, *rest)] if held_out else []
            return Opinion(torch.cat([model.posterior, *others]), model.rates[0])
    return Opinion(functional.one_hot(labels, classes).float(), None)


def _fit(votes: Tensor, labels: Tensor, *, dirty: bool, systematic: bool) -> ErrorModel | None:
    """One site's samples may be too few to prove errors that the federation's tallies have shown."""
    sites = torch.zeros_like(labels)
    if dirty:
        model = fit_errors(votes, labels, sites, 1, presume_clean=False)
        guesses = votes.argmax(1)
        by_chance = guesses.bincount(minlength=votes.shape[1])[labels].sum() / len(labels)
        telling = (guesses == labels).sum() > OVER_CHANCE * by_chance
        sure = model.blur <= _MOST_BLUR if telling else systematic and model.judgeable
        if sure and model.informed and model.shows_errors and model.right > _LEAST_RIGHT:
            for _ in range(0 if systematic else _PASSES):
                model.recalibrate(known_dirty=True)
            return model
    model = fit_errors(votes, labels, sites, 1)
    return model.recalibrate() if model.judgeable else None
