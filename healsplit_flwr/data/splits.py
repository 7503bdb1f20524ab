"""Stratified splits that keep a group, such as a lesion or a patient, on one side."""

from collections.abc import Sequence

import numpy as np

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
    rng = np.random.default_rng(derive_seed(*seed))
    _, group_of, sizes = np.unique(groups[indices], return_inverse=True, return_counts=True)
    rarity = np.bincount(labels[indices]).argsort(kind="stable").argsort()[labels[indices]]
    # A group that mixes classes counts under its rarest, which has the most to lose.
    strata = np.full(len(sizes), rarity.max())
    np.minimum.at(strata, group_of, rarity)

    left = np.bincount(rarity)
    members, ends = rarity[group_of.argsort(kind="stable")], sizes.cumsum()
    held = np.zeros(len(sizes), bool)
    owed = 0.0  # Rounding carries over to the next larger class, so that the total is right.
    for stratum in np.unique(strata):
        candidates = rng.permutation(np.flatnonzero(strata == stratum))
        owed += ratio * sizes[candidates].sum()
        for group in candidates:
            if owed < 0.5:
                break
            if sizes[group] <= 2 * owed:
                classes = members[ends[group] - sizes[group] : ends[group]]
                after = left - np.bincount(classes, minlength=len(left))
                if after[classes].all():
                    held[group], left = True, after
                    owed -= sizes[group]
    return indices[~held[group_of]], indices[held[group_of]]
