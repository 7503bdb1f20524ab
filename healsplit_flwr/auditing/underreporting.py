"""Sites that give a class to far fewer samples than the other sites would.

Where classes overlap, no single label can be called wrong, but their number can. Nothing here changes a label
or a weight: a site whose patients are healthier in a way that the features do not show looks the same.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import logit, ndtr, softmax
from torch import Tensor, nn
from torch.nn import functional

from healsplit_flwr.config.server import MIN_CLIENTS
from healsplit_flwr.defense.graph.features import narrowed, trunk_features
from healsplit_flwr.defense.labels.opinions import MOST_VALUES
from healsplit_flwr.support.holding import map_at
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Record

_FOLDS, _RIDGE, _NEWTON_STEPS, _BLOCK = 10, 1.5, 20, 2048
_FEWEST = 5
"""A site in which fewer samples of a class are expected has no say on it."""
_MOST_REPORTED = 0.75
"""Of the expected number. With enough samples, any two real sites differ by more than luck."""
_BY_LUCK, _BY_DIFFERENCE = 0.001, 0.05
"""For all sites and classes together: how often each of these may explain a shortfall that is named."""
_SPREADS = np.geomspace(0.001, 1, 40)[:, None]
"""How far honest sites may differ, in the root of reported over expected. Each is as likely beforehand."""
_REFUTED = np.log(20)


class Shortfall(NamedTuple):
    site: str
    label: int
    reported: int
    expected: float
    samples: int
    """Of which both are counted."""


def find_shortfalls(
    records: Mapping[str, Record],
    usable: Mapping[str, Tensor],
    server_half: nn.Module,
    classes: int,
    *,
    deep: bool,
    seed: int,
) -> list[Shortfall]:
    """Only the samples in the masks `usable` count, and a draw of them if they are too many for memory."""
    embed = partial(_embedded, server_half, deep, seed)
    if len(names := [name for name in records if usable[name].any()]) < MIN_CLIENTS:
        return []
    width = embed(records[names[0]].smashed, torch.arange(1)).shape[1]
    room = MOST_VALUES // (width + 8 * classes) // len(names) + 1
    taken, rng = {}, generator(seed, "shortfalls")
    for name in names:
        rows = usable[name].nonzero()[:, 0]
        taken[name] = rows[torch.randperm(len(rows), generator=rng)[:room]].sort().values
    held, blocks = zip(*((records[n].smashed, b) for n in names for b in taken[n].split(_BLOCK)), strict=True)
    features = torch.cat(map_at(held, embed, held, blocks))
    labels = torch.cat([records[name].labels[taken[name]] for name in names])
    sites = torch.cat([torch.full_like(rows, number) for number, rows in enumerate(taken.values())])
    given = functional.one_hot(labels, classes).float()
    chances, found = _calibrated(_leads(features, given, sites, rng), given), []
    for label in range(classes):
        counts = _Counts(chances[:, label].double().numpy(), (labels == label).numpy(), sites.numpy())
        # With two classes, one that is too rare is the other being too common: one question, not two.
        for site, expected in counts.short(questions=len(names) * (classes - 1)).items():
            name = names[site]
            found.append(Shortfall(name, label, int(counts.reported[site]), expected, len(taken[name])))
    return sorted(found)


def _embedded(server_half: nn.Module, deep: bool, seed: int, held: Tensor, rows: Tensor) -> Tensor:
    smashed = held[rows]
    return narrowed(smashed if smashed.ndim == 2 and not deep else trunk_features(server_half, smashed), seed)


def _leads(features: Tensor, given: Tensor, sites: Tensor, rng: torch.Generator) -> Tensor:
    """(samples, classes): each class's lead over the best other, by ridge regression on the other folds.

    It learns only from differences within a site, so that no site's own rate can vouch for that site.
    """
    features = features - features.mean(0)
    features = features / features.square().sum(1).mean().sqrt().clamp_min(1e-12)
    means = torch.zeros(int(sites.max()) + 1, features.shape[1]).index_add_(0, sites, features)
    within = features - (means / sites.bincount()[:, None])[sites]
    folds = torch.randperm(len(sites), generator=rng).tensor_split(_FOLDS)
    scatters = [(within[rows].T @ within[rows]).double() for rows in folds]
    sums = [(within[rows].T @ given[rows]).double() for rows in folds]
    scatter, total = sum(scatters, _RIDGE * torch.eye(features.shape[1])), sum(sums)
    scores = torch.empty_like(given)
    for rows, own_scatter, own_sum in zip(folds, scatters, sums, strict=True):
        scores[rows] = features[rows] @ torch.linalg.solve(scatter - own_scatter, total - own_sum).float()
    first, second = scores.topk(2).values.T[..., None]
    return scores - torch.where(scores == first, second, first)


def _calibrated(leads: Tensor, given: Tensor) -> Tensor:
    """Logistic regression of each class on its lead, by Newton's method with steps of limited length."""
    leads = (leads - leads.mean(0)) / leads.std(0).clamp_min(1e-12)
    slope, level = torch.zeros(given.shape[1]), given.mean(0).logit(1e-6)
    for _ in range(_NEWTON_STEPS):
        chances = (slope * leads + level).sigmoid()
        errors, weights = given - chances, chances * (1 - chances)
        total = weights.sum(0) + 1e-3
        center = (weights * leads).sum(0) / total
        turn = (errors * (leads - center)).sum(0) / ((weights * (leads - center) ** 2).sum(0) + 1)
        step = torch.stack([turn, errors.sum(0) / total - turn * center])
        slope, level = torch.stack([slope, level]) + step / step.norm(dim=0).clamp_min(1)
    return (slope * leads + level).sigmoid()


@dataclass
class _Counts:
    """One class. The arguments are (samples,), and what follows from them is (sites,)."""

    chances: np.ndarray
    given: np.ndarray
    sites: np.ndarray

    def __post_init__(self) -> None:
        self.reported = np.bincount(self.sites, self.given)
        self.expected = np.bincount(self.sites, self.chances).clip(1e-9)
        # The root of a count is about as uncertain when the count is low as when it is high.
        self.roots = np.sqrt(self.reported / self.expected)
        self.noise = (np.bincount(self.sites, self.chances * (1 - self.chances)) + 1) / (
            2 * self.expected
        ) ** 2

    def short(self, questions: int) -> dict[int, float]:
        """The largest minority that stands apart below the rest, with the number expected of each site."""
        heard = np.flatnonzero(self.expected >= _FEWEST)
        if len(heard) < MIN_CLIENTS:
            return {}
        usual = np.median(self.roots[heard])
        lowest = heard[((self.roots - usual) / np.sqrt(self.noise))[heard].argsort(kind="stable")]
        named: dict[int, float] = {}
        for count in range(1, (len(heard) + 1) // 2):
            if self.roots[lowest[count - 1]] ** 2 > _MOST_REPORTED * usual**2:
                break
            few, peers = lowest[:count], lowest[count:]
            due = self.expected[few] * self.reported[peers].sum() / self.expected[peers].sum()
            by_luck, by_difference = self._tails(few, peers) * questions
            if (by_luck < _BY_LUCK).all() and (by_difference < _BY_DIFFERENCE).all():
                named = {
                    site: number
                    for site, number in zip(few.tolist(), due.tolist(), strict=True)
                    if self.reported[site] <= _MOST_REPORTED * number and not self._lacks(site, number, peers)
                }
        return named

    def _tails(self, few: np.ndarray, peers: np.ndarray) -> np.ndarray:
        """(2, few): the chance of so low a count if sites are alike, and if they differ as `peers` do."""
        weights = 1 / (self.noise[peers] + _SPREADS**2)
        total = weights.sum(1, keepdims=True)
        mean = weights @ self.roots[peers, None] / total
        misfit = (weights * (self.roots[peers] - mean) ** 2 - np.log(weights)).sum(1) + np.log(total[:, 0])
        gaps, noise = self.roots[few] - mean, self.noise[few] + _SPREADS**2 + 1 / total
        # Where the features show a site to have fewer, what they do not show may explain as much again.
        sizes = np.bincount(self.sites)
        own, usual = self.expected[few] / sizes[few], self.expected[peers].sum() / sizes[peers].sum()
        unseen = (1 - np.exp((logit(own) - logit(usual)) / 2)).clip(0) * mean
        by_difference = softmax(-misfit / 2) @ ndtr(gaps / np.sqrt(noise + unseen**2))
        return np.stack([ndtr(gaps[0] / np.sqrt(noise[0])), by_difference])

    def _lacks(self, site: int, due: float, peers: np.ndarray) -> bool:
        """Whether it really has few such samples: hidden ones would show among those of other labels."""
        theirs, rest = np.isin(self.sites, peers), self.chances[(self.sites == site) & ~self.given]
        members, others = self.chances[theirs & self.given], self.chances[theirs & ~self.given]
        if not (len(rest) and len(members) and len(others)):
            return False
        if_hidden = (due - self.reported[site]) / len(rest) * (members.mean() - others.mean())
        variance = max(rest.var(), others.var()) / len(rest) + others.var() / len(others)
        return bool(if_hidden * (if_hidden / 2 - (rest.mean() - others.mean())) > _REFUTED * variance)
