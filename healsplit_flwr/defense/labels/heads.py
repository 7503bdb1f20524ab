"""Votes from linear heads, each of which scores one fold of the samples and learns from the others."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.support.seeds import generator

_FOLDS = 10
_RIDGE = 1.5
"""In samples of unit length."""
_WITHIN = 0.8
"""How far the scatter between classes is taken out of the whole. At 1, wrong labels would weigh too much."""


class Heads:
    """Discriminant analysis. The scatter is factorized once, so fitting new labels is a few products."""

    def __init__(self, features: Tensor, teaching: Tensor, *, seed: int) -> None:
        """Only the samples in the mask `teaching` are learned from."""
        self.features, self._teaching = features, teaching
        self._rows = torch.randperm(len(features), generator=generator(seed, "folds")).tensor_split(_FOLDS)
        taught = (features[rows[teaching[rows]]] for rows in self._rows)
        scatters = [(part.T @ part).double() for part in taught]
        whole = sum(scatters, _RIDGE * torch.eye(features.shape[1], dtype=torch.float64))
        self._factors = [torch.linalg.cholesky(whole - scatter).float() for scatter in scatters]

    def scores(self, targets: Tensor) -> Tensor:
        """Both are (samples, classes). A score is a log-likelihood, up to a factor."""
        return self.fit(targets)[0]

    def fit(self, targets: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The `scores`, and the heads' mean, which scores the features of any other samples."""
        targets = targets * self._teaching[:, None]
        sums = torch.stack([targets[rows].T @ self.features[rows] for rows in self._rows])
        sizes = torch.stack([targets[rows].sum(0) for rows in self._rows])
        scores, eye = torch.empty_like(targets), torch.eye(targets.shape[1])
        mean, mean_offset = torch.zeros(self.features.shape[1], len(eye)), torch.zeros(len(eye))
        for fold, (rows, factor) in enumerate(zip(self._rows, self._factors, strict=True)):
            others = torch.arange(len(self._rows)) != fold
            size = sizes[others].sum(0)[:, None]
            means = sums[others].sum(0) / (size + 1e-3)
            whitened = torch.cholesky_solve(means.T, factor)
            # Woodbury's identity, for the inverse of the scatter without its part between the classes.
            weights = torch.linalg.solve(eye - _WITHIN * size * (means @ whitened), whitened, left=False)
            scores[rows] = self.features[rows] @ weights - (offset := (means * weights.T).sum(1) / 2)
            mean, mean_offset = mean + weights / _FOLDS, mean_offset + offset / _FOLDS
        return scores, lambda features: features @ mean - mean_offset


def centered(features: Tensor, sound: Tensor) -> Tensor:
    """Unit vectors around the mean direction of the `sound` ones. That mask may end before they do."""
    unit = functional.normalize(features)
    return functional.normalize(unit - sound.float() @ unit[: len(sound)] / sound.sum().clamp_min(1))
