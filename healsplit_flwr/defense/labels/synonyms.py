"""Two labels that may be one class, as when one site writes `three` and the others `3`."""

import torch
from torch import Tensor

_CLOSE = 0.25
"""As a part of the squared distance to the nearest third class."""


def find_synonyms(features: Tensor, labels: Tensor, sites: Tensor, classes: int) -> list[tuple[int, int]]:
    """Pairs that no site uses both of, and whose samples lie far closer together than to any other class."""
    sizes = labels.bincount(minlength=classes)
    if len(used := (sizes > 1).nonzero()[:, 0]) < 3:
        return []
    means = features.new_zeros(classes, features.shape[1]).index_add_(0, labels, features)[used]
    means /= sizes[used, None]
    squares = labels.bincount(features.square().sum(1), classes)[used] / sizes[used]
    noise = (squares - means.square().sum(1)) / (sizes[used] - 1)  # By this much, luck moves a mean.
    distances = (torch.cdist(means, means).square() - noise - noise[:, None]).fill_diagonal_(torch.inf)
    nearest, partner = distances.topk(2, largest=False)
    holds = torch.zeros(int(sites.max()) + 1, classes, dtype=torch.bool)
    holds[sites, labels] = True
    return [
        (int(used[one]), int(used[other]))
        for one, other in enumerate(partner[:, 0].tolist())
        if one < other
        and partner[other, 0] == one
        and nearest[one, 0] < _CLOSE * nearest[[one, other], 1].min()
        and not (holds[:, used[one]] & holds[:, used[other]]).any()
    ]
