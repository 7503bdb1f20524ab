"""The sums that a site releases. Each sample adds a term of length 1 at most, which depends on no other."""

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.defense.sums.requests import LENGTHS, Request, Statistic, shapes


def summarize(
    request: Request, features: Tensor, labels: Tensor, groups: Tensor | None = None, *, classes: int
) -> dict[str, Statistic]:
    """`groups` numbers each sample's patient. A patient's term is the mean of its samples' terms."""
    shapes(request, classes, features.shape[1])
    features, declared = features.double().nan_to_num(0, 0, 0), functional.one_hot(labels, classes).double()
    weights = torch.ones(len(labels), dtype=torch.float64)
    if groups is not None:
        _, places, sizes = groups.unique(return_inverse=True, return_counts=True)
        weights = weights / sizes[places]
    bins = (2 * features.norm(dim=1).log2() + LENGTHS / 2).clamp(0, LENGTHS - 1).round().long()
    around = functional.normalize(features - request.tensors.get("center", 0))
    values = {
        "directions": weights @ functional.normalize(features),
        "lengths": weights.new_zeros(LENGTHS).index_add_(0, bins, weights),
        "counts": weights @ declared,
        "sums": (weights[:, None] * declared).T @ around,
    }
    return {name: Statistic(values[name], 1.0, share) for name, share in request.shares.items()}
