"""Linear heads that score each fold of the samples from the other folds alone."""

from collections.abc import Iterator

import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.support.seeds import generator

_MOST_CLUSTERED = 6000
_SMOOTHING = (1, 4)
"""Over so many neighbors, the scores are averaged before they are clustered."""
_RIDGE = 1.5
"""In samples of unit length."""
_WITHIN = 0.8
"""How far the scatter between classes is taken out of the whole. At 1, wrong labels would weigh too much."""


class Heads:
    """Discriminant analysis. The scatter is factorized once, so fitting new labels is a few products."""

    def __init__(self, features: Tensor, folds: Tensor, teaching: Tensor) -> None:
        """`folds` numbers each sample's fold. Only the samples in the mask `teaching` are learned from."""
        self._features, self._teaching = features, teaching
        self._rows = [(folds == fold).nonzero()[:, 0] for fold in folds.unique()]
        taught = (features[rows[teaching[rows]]] for rows in self._rows)
        scatters = [(part.T @ part).double() for part in taught]
        whole = sum(scatters, _RIDGE * torch.eye(features.shape[1], dtype=torch.float64))
        self._factors = [torch.linalg.cholesky(whole - scatter).float() for scatter in scatters]

    def cluster_cores(self, declared: Tensor) -> Iterator[Tensor]:
        """Other targets to begin with: only the samples whose label is that of their cluster.

        A small class whose label a large one often gets would otherwise lose its mean to that one, for good.
        """
        rows, classes = self._teaching.nonzero()[:, 0], declared.shape[1]
        rows = rows[torch.randperm(len(rows), generator=generator("clusters"))[:_MOST_CLUSTERED]]
        points, scores = self._features[rows], self.scores(declared)[rows]
        near = (points @ points.T).topk(min(max(_SMOOTHING), len(rows))).indices
        for count in _SMOOTHING if len(rows) > classes else ():
            smooth = functional.embedding_bag(near[:, :count], scores - scores.mean(1, keepdim=True))
            found = fcluster(linkage(functional.normalize(smooth).numpy(), "ward"), classes, "maxclust") - 1
            clusters = functional.one_hot(torch.from_numpy(found).long(), classes).float()
            named = linear_sum_assignment((declared[rows].T @ clusters).numpy(), maximize=True)[1]
            yield torch.zeros_like(declared).index_copy_(0, rows, clusters[:, named] * declared[rows])

    def scores(self, targets: Tensor) -> Tensor:
        """Both are (samples, classes). A score is a log-likelihood, up to a factor."""
        targets = targets * self._teaching[:, None]
        sums = torch.stack([targets[rows].T @ self._features[rows] for rows in self._rows])
        sizes = torch.stack([targets[rows].sum(0) for rows in self._rows])
        scores, eye = torch.empty_like(targets), torch.eye(targets.shape[1])
        for fold, (rows, factor) in enumerate(zip(self._rows, self._factors, strict=True)):
            others = torch.arange(len(self._rows)) != fold
            size = sizes[others].sum(0)[:, None]
            means = sums[others].sum(0) / (size + 1e-3)
            whitened = torch.cholesky_solve(means.T, factor)
            # Woodbury's identity, for the inverse of the scatter without its part between the classes.
            weights = torch.linalg.solve(eye - _WITHIN * size * (means @ whitened), whitened, left=False)
            scores[rows] = self._features[rows] @ weights - (means * weights.T).sum(1) / 2
        return scores


def centered(features: Tensor, sound: Tensor) -> Tensor:
    """Unit vectors around the mean direction of the `sound` ones."""
    unit = functional.normalize(features)
    return functional.normalize(unit - sound.float() @ unit / sound.sum().clamp_min(1))
