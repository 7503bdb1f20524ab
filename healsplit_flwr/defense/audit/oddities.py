"""Samples that belong to no class, and samples that are there twice. Features are unit vectors."""

import torch
from torch import Tensor

from healsplit_flwr.aggregation.layout import median
from healsplit_flwr.support.seeds import generator

_CORE = 4096
_NEIGHBORS = 5
_FAR = 3.0
"""In robust deviations. From here on a sample is more likely an outlier than not."""
_LEAF, _TREES = 2048, 3
_RIVALS = 10
_CLOSE = 0.15
"""A copy's squared distance, as a part of the usual one to the nearest neighbor."""
_BLOCK = 2048


def outlier_scores(features: Tensor, labels: Tensor, fitting: Tensor, *, seed: int) -> Tensor:
    """How far each sample lies from the core: those `fitting` samples whose neighbors share their label.

    Strangers may be many and resemble each other, but their labels then say nothing.
    """
    rows = fitting.nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=generator(seed, "core"))[:_CORE]]
    if len(rows) <= 4 * _NEIGHBORS:
        return torch.zeros(len(labels))
    everyone = torch.randperm(len(labels), generator=generator(seed, "crowd"))[: 2 * _CORE]
    around = everyone[_closest(features, rows, everyone, 2 * _NEIGHBORS)[1]]
    core = rows[((labels[around] == labels[rows, None]) & fitting[around]).float().mean(1) >= 0.5]
    if len(core) <= 2 * _NEIGHBORS:
        return torch.zeros(len(labels))
    closeness = _closest(features, torch.arange(len(labels)), core, _NEIGHBORS)[0].mean(1)
    usual = median(closeness)
    deviations = (usual - closeness) / (1.4826 * median((closeness - usual).abs())).clamp_min(1e-6)
    return (3 * (deviations - _FAR)).sigmoid()


def duplicate_scores(features: Tensor, *, seed: int) -> Tensor:
    """Both samples of a pair score alike. In a large set only those in one leaf of a random tree are compared."""
    if len(features) <= _RIVALS + 1:
        return torch.zeros(len(features))
    nearest = torch.full((len(features), 2), torch.inf)
    rng = generator(seed, "trees")
    for _ in range(1 if len(features) <= 4 * _LEAF else _TREES):
        leaves = [torch.arange(len(features))]
        while len(features) > 4 * _LEAF and len(leaves[0]) > _LEAF:
            along = features @ torch.randn(features.shape[1], generator=rng)
            leaves = [half for rows in leaves for half in rows[along[rows].argsort()].chunk(2)]
        for rows in leaves:
            distances = 1 - _closest(features, rows, rows, _RIVALS)[0][:, [0, -1]]
            nearest[rows] = nearest[rows].minimum(distances.clamp_min(0))
    # In a tight class, a sample is close to many. A copy is far closer to one than to the rest.
    scale = nearest[:, 1].minimum(median(nearest[:, 0])).clamp_min(1e-4)
    return 1 / (1 + (nearest[:, 0] / scale / _CLOSE) ** 4)


def _closest(features: Tensor, rows: Tensor, among: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The cosines of each row's nearest other samples, and their places in `among`."""
    points, count = features[among], min(count, len(among) - 1)
    parts = [
        (features[block] @ points.T).masked_fill_(block[:, None] == among, -2).topk(count)
        for block in rows.split(_BLOCK)
    ]
    return torch.cat([part.values for part in parts]), torch.cat([part.indices for part in parts])
