"""Samples that belong to no class, and samples that are there twice."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.aggregation.layout import median
from healsplit_flwr.defense.audit.cosines import closest
from healsplit_flwr.support.seeds import generator

_CROWD = 6144
_NEIGHBORS = 10
_SMALLEST_CORE = 30
_RIDGE = 0.3
_WITHIN = 0.9
_FAR = 2.4
"""In robust deviations. From here on a sample is reported."""
_LEAF, _TREES = 1024, 4
_MOST_BITS = 0.04
"""The part of their sketches in which two copies may differ."""
_RIVALS = 20
_BLOCK = 2048


def outlier_scores(features: Tensor, labels: Tensor, sound: Tensor, *, seed: int) -> Tensor:
    """How far each sample lies from the core: the `sound` samples whose neighbors mostly share their label.

    Strangers may be many and resemble each other, but then their labels say nothing.
    """
    rows = sound.nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=generator(seed, "core"))[:_CROWD]]
    if len(rows) < _SMALLEST_CORE:
        return torch.zeros(len(labels))
    unit = functional.normalize(features)
    around = rows[closest(functional.normalize(unit[rows] - unit[rows].mean(0)), _NEIGHBORS)[1]]
    core = rows[(labels[around] == labels[rows, None]).float().mean(1) >= 0.5]
    if len(core) < _SMALLEST_CORE:
        return torch.zeros(len(labels))
    unit -= unit[core].mean(0)
    scatter = (unit[core].T @ unit[core]).double()
    ridge = (_RIDGE * scatter.diagonal().mean() + 1e-9) * torch.eye(len(scatter))
    inverse = torch.linalg.inv(scatter + ridge).float()
    distances = torch.cat([(block @ inverse * block).sum(1) for block in unit.split(_BLOCK)])
    distances[core] /= (1 - distances[core]).clamp_min(1e-6)  # As if each had been left out of the core.
    logs = distances.clamp_min(1e-12).log()
    usual, directions = median(logs[rows]).expand(len(logs)), functional.normalize(unit)
    for label in labels[core].unique():
        # What lies within a class that is more varied than the others is measured against that class.
        members = core[labels[core] == label]
        along = directions @ functional.normalize(unit[members].mean(0), dim=0)
        usual = torch.where(
            along >= along[members].quantile(0.05) * _WITHIN, usual.maximum(median(logs[members])), usual
        )
    offsets = logs - usual
    return (4 * (offsets / (1.4826 * median(offsets[rows].abs())).clamp_min(1e-6) - _FAR)).sigmoid()


def duplicate_scores(words: Tensor, *, seed: int) -> Tensor:
    """From sketches (samples, words). Both samples of a pair score alike."""
    bits = torch.from_numpy(np.unpackbits(words.contiguous().numpy().view(np.uint8), axis=1))
    rng = generator(seed, "trees")
    nearest = torch.full((len(bits), 2), 0.5)
    whole = len(bits) <= 8 * _LEAF
    for _ in range((1 if whole else _TREES) if len(bits) > 1 else 0):
        # In a large set, only the samples in one leaf of a random tree are compared.
        leaves = [torch.arange(len(bits))]
        while not whole and len(leaves[0]) > _LEAF:
            direction = torch.randn(bits.shape[1], generator=rng)
            along = torch.cat([block.float() @ direction for block in bits.split(_BLOCK)])
            leaves = [half for rows in leaves for half in rows[along[rows].argsort()].chunk(2)]
        for rows in leaves:
            signs = (bits[rows] * 2.0 - 1) / bits.shape[1] ** 0.5
            nearest[rows] = nearest[rows].minimum((1 - closest(signs, _RIVALS)[0][:, [0, -1]]) / 2)
    # In a class of much the same outlines, a sample is close to many. A copy is far closer to one.
    bar = (nearest[:, 1] / 5).clamp(0.5 / bits.shape[1], _MOST_BITS)
    return 1 / (1 + (nearest[:, 0].clamp_min(0) / bar) ** 4)
