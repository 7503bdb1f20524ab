"""The error model on noised tallies: how sure the head is, how often each site errs, and in what pattern.

A tally counts how often the head's guess is the declared label, by the guess's lead. Misses that come from
overlap fade as the lead grows. Wrong labels leave a floor, which is the error rate.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.defense.labels import bayes
from healsplit_flwr.defense.sums.requests import LEADS
from healsplit_flwr.types import ErrorRate

OVER_CHANCE = 2.5
"""Scattered errors are told from a weak head only if its guesses hit so many times as often as chance."""
_MIDDLES = torch.cat([LEADS[:1] / 2, (LEADS[:-1] + LEADS[1:]) / 2, 1.3 * LEADS[-1:]])
_LOG_SCALES = torch.linspace(-3, 2, 51)
_CROWD = 1.0
_SHIFTS = torch.linspace(-2, 2, 33)


@dataclass(frozen=True)
class Calibration:
    """The head's logits are true once multiplied by `scale`, with `shift` added for the commonest class."""

    scale: float
    shift: float
    chances: Tensor
    """(2, leads): that the guess is the true class."""
    log_likelihood: float


def calibrate(tally: Tensor, noise: float, prior: Tensor, *, errors: bool) -> Calibration:
    """Search a grid. `prior` is each class's share. Without `errors`, the labels are the truth."""
    classes, common = len(prior), prior.max()
    # Third classes take some of the chance even where the first two tie, and under a weak head nearly all.
    crowds = torch.arange(0, min(math.log(classes - 1), _CROWD if errors else math.inf) + 0.2, 0.25)
    grid = torch.cartesian_prod(_LOG_SCALES, _SHIFTS, crowds)
    log_scale, shift, crowd = grid.T[..., None, None]
    # Another guess loses by the shift as often as the commonest class is its rival.
    sides = torch.stack([-common / (1 - (1 - common) / (classes - 1)), torch.tensor(1.0)])[:, None]
    chances = (log_scale.exp() * _MIDDLES + shift * sides - crowd).sigmoid()
    rates = bayes.RATES[bayes.RATES < 0.5][::2] if errors else torch.zeros(1)
    logs = _logs(tally, noise, chances, rates, classes).amax(1) - (grid[:, 1] / common).square() / 2
    # Where noise hides the tally, the head stays. Under a large crowd, the scale is not the softmax's.
    best = int((logs - 2 * grid[:, 0].square()).masked_fill(grid[:, 2] > _CROWD, -math.inf).argmax())
    return Calibration(float(grid[best, 0].exp()), float(grid[best, 1]), chances[best], float(logs.max()))


def site_rates(tallies: Tensor, noises: Tensor, chances: Tensor, classes: int) -> list[ErrorRate]:
    """A site is taken to err as often as the federation, unless its own tally says otherwise."""
    pairs = zip(tallies, noises.tolist(), strict=True)
    logs = torch.stack([_logs(tally, noise, chances, bayes.RATES, classes) for tally, noise in pairs])
    pooled = _logs(tallies.sum(0), float(noises.norm()), chances, bayes.RATES, classes).softmax(0)
    for _ in range(3):  # The sites with rates of their own drop out of the federation's.
        apart, beliefs, _ = bayes.combine_rates(logs, (logs + (pooled + 1e-30).log()).logsumexp(1))
        pooled = ((1 - apart) @ logs).softmax(0)
    return bayes.error_rates(torch.lerp(pooled.expand_as(beliefs), beliefs, apart[:, None]))


def blur(tally: Tensor, noise: float, chances: Tensor) -> float:
    """The doubt that is left in the surest quarter of the guesses, apart from the commonest class's."""
    return 1 - float(chances[0, _bin_at(functional.threshold(tally[:1], 2 * noise, 0), 0.75)])


def usual_lead(tally: Tensor) -> Tensor:
    """The lead that about half of the guesses have."""
    return functional.pad(LEADS, (1, 0))[_bin_at(tally, 0.5)]


def patterns(confusions: Tensor, noises: Tensor, prior: Tensor) -> Tensor:
    """(sites, true class, declared label): where errors fall, from counts of that shape."""
    others = ~torch.eye(len(prior), dtype=torch.bool)

    def combined(counts: Tensor, noise: float, wider: Tensor) -> Tensor:
        """Only counts that stand out from the noise are believed. The rest fall as `wider` says."""
        errors, edge = counts * others, clearance(len(prior)) * noise
        faint = errors <= edge
        expected = wider * (errors * faint).sum().clamp_min(0) / (wider * faint).sum().clamp_min(1e-6)
        errors = errors.where((errors - expected).abs() > edge, expected).clamp_min(0) * others
        return bayes.combine_pattern(errors, errors.sum(1, keepdim=True), wider, noise / 2)

    shared = combined(confusions.sum(0), float(noises.norm()), _by_frequency(prior))
    pairs = zip(confusions, noises.tolist(), strict=True)
    return torch.stack([combined(counts, noise, shared) for counts, noise in pairs])


def foretold(patterns: Tensor, prior: Tensor) -> Tensor:
    """The share of errors that each pattern foretells, beyond what the labels' frequencies do."""
    by_chance = _by_frequency(prior).square().sum(1) @ prior
    return (patterns.square().sum(-1) @ prior - by_chance) / (1 - by_chance).clamp_min(1e-3)


def clearance(classes: int) -> float:
    """The deviations that noise seldom reaches in any of a class's counts."""
    return math.sqrt(2 * math.log(2 * classes))


def _by_frequency(prior: Tensor) -> Tensor:
    return functional.normalize(prior * (1 - torch.eye(len(prior))), p=1)


def _logs(tally: Tensor, noise: float, chances: Tensor, rates: Tensor, classes: int) -> Tensor:
    """(..., rates): the tally's log-likelihood, for `chances` of shape (..., 2, leads)."""
    chances, (misses, hits) = chances[..., None, :, :], tally.unbind(-1)
    expected = torch.lerp(chances, (1 - chances) / (classes - 1), rates[:, None, None])
    # Normal errors: those of sampling, and the noise on both counts.
    sampling = (hits.clamp_min(0) + 0.5) * (misses.clamp_min(0) + 0.5) / (tally.clamp_min(0).sum(-1) + 1)
    variance = sampling + noise**2 * (1 - 2 * expected * (1 - expected))
    return -((hits - expected * (hits + misses)).square() / variance).sum((-1, -2)) / 2


def _bin_at(tally: Tensor, share: float) -> int:
    below = tally.sum((0, 2)).cumsum(0)
    return int((below >= share * below[-1]).int().argmax())
