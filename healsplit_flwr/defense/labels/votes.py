"""What a sample's votes show without its label. Tensors are (samples, classes) unless stated."""

import statistics
from collections.abc import Callable

import torch
from torch import Tensor

_CLUSTERED = 2.2
"""A class forms a cluster if its lead over the next class is so many of its standard deviations."""


def standardized(votes: Tensor, spread: Tensor | None = None) -> Tensor:
    """Centered in each row, and in units of `spread`, or else of their own. An unknown class gets 0."""
    return (_centered(votes) / (spread_of(votes) if spread is None else spread)).clamp(-20, 20)


def spread_of(votes: Tensor) -> Tensor:
    return _centered(votes)[votes.isfinite()].square().mean().sqrt().clamp_min(1e-12)


def surer_half(votes: Tensor) -> Tensor:
    """(samples,): a mask of those whose best class leads by as much as it usually does."""
    (leads, guesses), usual = _leads(votes), torch.zeros(votes.shape[1])
    for label in guesses.unique():
        usual[label] = leads[guesses == label].median()
    return leads >= usual[guesses]


def are_clustered(votes: Tensor) -> bool:
    """Whether hardly any sample lies between the classes."""
    leads, guesses = _leads(votes)
    groups = [leads[guesses == label] for label in guesses.unique()]
    return len(groups) > 1 and all(len(own) > 1 and own.mean() > _CLUSTERED * own.std() for own in groups)


def beat_chance(guesses: Tensor, labels: Tensor, classes: int) -> bool:
    """Whether the guesses hit more labels than shuffled ones would, by three standard deviations."""
    expected = float(guesses.bincount(minlength=classes)[labels].sum()) / len(labels)
    return int((guesses == labels).sum()) > expected + 3 * (expected * (1 - expected / len(labels))) ** 0.5


def cluster_fit(guesses: Tensor, labels: Tensor) -> tuple[float, float]:
    """The labels' log-likelihood by their clusters alone, and the median cluster's share of other labels."""
    counts = [labels[guesses == guess].bincount(minlength=int(guess) + 1) for guess in guesses.unique()]
    strays = [1 - float(own[guess] / own.sum()) for own, guess in zip(counts, guesses.unique(), strict=True)]
    return sum(float(own.xlogy(own / own.sum()).sum()) for own in counts), statistics.median_high(strays)


def blur_of(chances: Tensor, classes: int) -> float:
    """The median class's doubt in its surest quarter. A class that is never guessed has 1."""
    sureness, guesses = chances.max(1)
    doubts = [1 - float(sureness[guesses == label].quantile(0.75)) for label in guesses.unique()]
    return statistics.median_high(doubts + [1.0] * (classes - len(doubts)))


def cluster_logits(votes: Tensor, posterior: Tensor) -> Callable[[Tensor], Tensor]:
    """From any votes to log-likelihoods under one Gaussian for each class, all with the same covariance."""
    (count, classes), sizes = votes.shape, posterior.sum(0)[:, None]
    means = posterior.T @ votes / (sizes + 1e-6)
    covariance = (votes.T @ votes - means.T @ (sizes * means)) / count
    ridge = (covariance.trace().abs() / count + 1e-3) * torch.eye(classes)
    weights = torch.linalg.solve(covariance + ridge, means.T)
    return lambda any_votes: any_votes @ weights - (means * weights.T).sum(1) / 2


def _centered(votes: Tensor) -> Tensor:
    known, votes = votes.isfinite(), votes.nan_to_num(0, 0, 0)
    return (votes - votes.sum(1, keepdim=True) / known.sum(1, keepdim=True)) * known


def _leads(votes: Tensor) -> tuple[Tensor, Tensor]:
    """(samples,) twice: how far the best class is ahead, and that class."""
    values, guesses = votes.topk(2)
    return values[:, 0] - values[:, 1], guesses[:, 0]
