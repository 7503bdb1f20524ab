"""Samples that are there twice."""

import torch
from torch import Tensor

from healsplit_flwr.defense.graph.neighbors import among, nearest
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.support.sketches import COPY_DISTANCE, RIVALS, bits_of, copy_bar

_LEAF, _TREES = 1024, 4
_BLOCK = 2048


def duplicate_scores(words: Tensor, *, seed: int) -> Tensor:
    """From sketches (samples, words). Both samples of a pair score alike."""
    bits, rng = bits_of(words), generator(seed, "trees")
    closest = torch.full((len(bits), 2), 0.5)
    whole = len(bits) <= 8 * _LEAF
    for _ in range((1 if whole else _TREES) if len(bits) > 1 else 0):
        # In a large set, only the samples in one leaf of a random tree are compared.
        leaves = [torch.arange(len(bits))]
        while not whole and len(leaves[0]) > _LEAF:
            direction = torch.randn(bits.shape[1], generator=rng)
            along = torch.cat([block.float() @ direction for block in bits.split(_BLOCK)])
            leaves = [half for rows in leaves for half in rows[along[rows].argsort()].chunk(2)]
        for rows in leaves:
            distances = among(_signs(bits[rows]), min(RIVALS, len(rows) - 1)).squared_distances
            closest[rows] = closest[rows].minimum(distances[:, [0, -1]] / 4)
    bar = copy_bar(closest[:, 1], bits.shape[1])
    return 1 / (1 + (closest[:, 0].clamp_min(0) / bar) ** 4)


def closest_copies(words: Tensor, rows: Tensor) -> dict[int, int]:
    """For each of `rows`, the closest other row, if that is close enough for a copy."""
    signs = _signs(bits_of(words))
    found = nearest(signs[rows], signs, 1, query_groups=rows, groups=torch.arange(len(signs)))
    close = found.squared_distances[:, 0] / 4 <= COPY_DISTANCE
    return dict(zip(rows[close].tolist(), found.indices[close, 0].tolist(), strict=True))


def _signs(bits: Tensor) -> Tensor:
    """Between such unit vectors, a quarter of the squared distance is the share of differing bits."""
    return (bits * 2.0 - 1) / float(bits.shape[1] ** 0.5)
