"""A site's opinion on its own labels. It never leaves the site, and so costs no privacy."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.defense.labels.error_model import fit_errors
from healsplit_flwr.defense.sums.requests import Request, shapes
from healsplit_flwr.types import ErrorRate


@dataclass(frozen=True)
class Opinion:
    posterior: Tensor
    """(samples, classes): the chances of the true class. A sample that cannot be judged keeps its label."""
    rate: ErrorRate | None
    """None where the labels cannot be judged."""


def apply(request: Request, features: Tensor, labels: Tensor, *, classes: int, held_out: int = 0) -> Opinion:
    """`request` is one of `Combiner.closing`. The last `held_out` samples are judged, and teach nothing."""
    shapes(request, classes, features.shape[1])
    if (count := len(labels) - held_out) and {"weight", "bias"} <= request.tensors.keys():
        votes = functional.linear(features, request.tensors["weight"], request.tensors["bias"])
        sites = torch.zeros_like(labels)
        model = fit_errors(votes[:count], labels[:count], sites[:count], 1).recalibrate()
        if model.judgeable:
            rest = [model.judge(votes[count:], labels[count:], sites[count:])] if held_out else []
            return Opinion(torch.cat([model.posterior, *rest]), model.rates[0])
    return Opinion(functional.one_hot(labels, classes).float(), None)
