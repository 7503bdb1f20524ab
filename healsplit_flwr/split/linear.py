"""The linear head that fits some samples best: logistic regression, with a penalty that is tuned on them."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from healsplit_flwr.support import eager
from healsplit_flwr.types import Record, Weights

_PENALTIES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)
"""For features of unit length, from the strongest down."""
_FOLDS = 5
_ENOUGH_HELD_OUT, _MOST_TUNED = 1000, 10_000


def solve_head(server_half: nn.Module, record: Record, weights: Tensor, keys: Tensor) -> Weights:
    """The penalty is chosen by cross-validation on these very labels. Copies share a key, and so a fold."""
    half = copy.deepcopy(server_half)
    last = next(layer for layer in half.modules() if isinstance(layer, nn.Linear))
    width, labels = last.in_features, record.labels
    features = functional.layer_norm(record.smashed, (width,))
    center = features.mean(0)
    features = functional.pad((features - center) / width**0.5, (0, 1), value=1)
    nothing, tuned = torch.zeros(width + 1, last.out_features), torch.arange(len(labels)) < _MOST_TUNED
    folds = min(_FOLDS, -(-_FOLDS * _ENOUGH_HELD_OUT // len(labels)))
    masks = [keys % _FOLDS == fold for fold in range(folds)]
    fits, best = [nothing] * folds, (torch.inf, _PENALTIES[0], nothing)
    for penalty in _PENALTIES:
        fits = [
            _fit(features[tuned & ~out], labels[tuned & ~out], weights[tuned & ~out], penalty, fit)
            for out, fit in zip(masks, fits, strict=True)
        ]
        loss = sum(
            float(_loss(features[o], labels[o], weights[o], fit)) for o, fit in zip(masks, fits, strict=True)
        )
        if loss >= best[0]:
            break
        best = loss, penalty, fits[0]
    solution = _fit(features, labels, weights, *best[1:])
    last.weight.data.copy_(solution[:-1].T / width**0.5)
    last.bias.data.copy_(solution[-1] - center @ solution[:-1] / width**0.5)
    return dict(half.state_dict())


def _loss(features: Tensor, labels: Tensor, weights: Tensor, solution: Tensor) -> Tensor:
    return functional.cross_entropy(features @ solution, labels, reduction="none") @ weights


def _fit(features: Tensor, labels: Tensor, weights: Tensor, penalty: float, start: Tensor) -> Tensor:
    solution = start.clone().requires_grad_()
    optimizer = eager.LBFGS([solution], max_iter=50, history_size=10, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        # The biases' tiny penalty only keeps that of a class without samples finite.
        size = penalty * solution[:-1].square().sum() + 1e-3 * solution[-1].square().sum()
        value = (_loss(features, labels, weights, solution) + size / 2) / max(1, len(labels))
        value.backward()
        return value

    optimizer.step(objective)
    return solution.detach()
