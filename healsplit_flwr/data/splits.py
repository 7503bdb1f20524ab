"""Stratified splits that keep a group, such as a lesion or a patient, on one side."""

import math
from collections.abc import Sequence

import numpy as np

from healsplit_flwr.data.identity import draws
from healsplit_flwr.support.seeds import derive_seed


def number_groups(groups: Sequence[str], count: int) -> np.ndarray:
    """Number each group by its first sample. A sample without a group is a group of its own."""
    first: dict[str, int] = {}
    numbers = [first.setdefault(group, index) if group else index for index, group in enumerate(groups)]
    return np.array(numbers) if numbers else np.arange(count)


def hold_out(
    indices: np.ndarray, labels: np.ndarray, groups: np.ndarray, ratio: float, *seed: object
) -> tuple[np.ndarray, np.ndarray]:
    """Split `indices` into the rest and about `ratio` of each class. No class leaves the rest entirely."""
    if ratio == 0 or len(indices) == 0:
        return indices, indices[:0]
    rng, pool = np.random.default_rng(derive_seed(*seed)), _Pool(labels[indices], groups[indices])
    owed = 0.0  # Rounding carries over to the next larger class, so that the total is right.
    for stratum in pool.strata():
        owed += ratio * pool.sizes[stratum].sum()
        for group in rng.permutation(stratum):
            if owed < 0.5:
                break
            if pool.sizes[group] <= 2 * owed and pool.hold(group):
                owed -= pool.sizes[group]
    return indices[~pool.held], indices[pool.held]


def hold_out_by_key(
    indices: np.ndarray, labels: np.ndarray, groups: np.ndarray, ratio: float, *seed: object
) -> tuple[np.ndarray, np.ndarray]:
    """Like `hold_out`, but a group's key alone decides its side, so that no other sample moves it.

    Exact shares and fixed sides exclude one another. The draw is therefore overruled only where it gives a
    class less than half or more than twice its share, which happens to small classes.
    """
    if ratio == 0 or len(indices) == 0:
        return indices, indices[:0]
    pool = _Pool(labels[indices], groups[indices])
    lots = draws(pool.keys, *seed)
    for stratum in pool.strata():
        share, taken = ratio * pool.sizes[stratum].sum(), 0
        for group in stratum[lots[stratum].argsort()]:
            drawn = lots[group] < ratio
            if not drawn and taken >= share / 2:
                break
            most = math.ceil(2 * share) if drawn else 2 * share
            if taken + pool.sizes[group] <= most and pool.hold(group):
                taken += pool.sizes[group]
    if pool.held.mean() < ratio / 2:  # No class has enough groups, so the classes must take turns.
        return hold_out(indices, labels, groups, ratio, *seed)
    return indices[~pool.held], indices[pool.held]


class _Pool:
    """The groups from which some are held out, numbered in the order of their keys."""

    def __init__(self, labels: np.ndarray, groups: np.ndarray) -> None:
        self.keys, self._group_of, self.sizes = np.unique(groups, return_inverse=True, return_counts=True)
        self._rarity = np.bincount(labels).argsort(kind="stable").argsort()[labels]
        self._members, self._ends = self._rarity[self._group_of.argsort(kind="stable")], self.sizes.cumsum()
        self._left, self._held = np.bincount(self._rarity), np.zeros(len(self.sizes), bool)

    @property
    def held(self) -> np.ndarray:
        """For each sample."""
        return self._held[self._group_of]

    def strata(self) -> list[np.ndarray]:
        """Each class's groups, rarest class first. A group that mixes classes counts under its rarest."""
        rarest = np.full(len(self.sizes), self._rarity.max())
        np.minimum.at(rarest, self._group_of, self._rarity)
        return [np.flatnonzero(rarest == stratum) for stratum in np.unique(rarest)]

    def hold(self, group: int) -> bool:
        """Hold the group out, unless it has the last samples of a class."""
        classes = self._members[self._ends[group] - self.sizes[group] : self._ends[group]]
        after = self._left - np.bincount(classes, minlength=len(self._left))
        if after[classes].all():
            self._held[group], self._left = True, after
        return bool(self._held[group])
