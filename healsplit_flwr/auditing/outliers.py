"""Samples that belong to no class."""

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.aggregation.weights import median
from healsplit_flwr.defense.graph.neighbors import among
from healsplit_flwr.support.seeds import generator

_CROWD = 6144
_NEIGHBORS = 10
_SMALLEST_CORE = 30
_RIDGE = 0.3
_WITHIN = 0.9
_FAR = 2.4
"""In robust deviations. From here on a sample is reported."""
_BLOCK = 2048


def outlier_scores(features: Tensor, posterior: Tensor, sound: Tensor, *, seed: int) -> Tensor:
    """How far each sample lies from the core: the `sound` samples whose neighbors mostly share their label.

    Strangers may be many and resemble each other, but then their labels say nothing.
    """
    labels, rows = posterior.argmax(1), sound.nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=generator(seed, "core"))[:_CROWD]]
    if len(rows) < _SMALLEST_CORE:
        return torch.zeros(len(labels))
    unit = functional.normalize(features)
    around = rows[among(functional.normalize(unit[rows] - unit[rows].mean(0)), _NEIGHBORS).indices]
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
    for label in labels[rows].unique():  # Rare is not strange: the ill lie far from the many healthy.
        if len(members := rows[labels[rows] == label]) >= _NEIGHBORS:
            usual = torch.where(labels == label, usual.maximum(median(logs[members])), usual)
    offsets = logs - usual
    # Distances vary at least as much as in a Gaussian cloud of as many dimensions. That matters in a few.
    least = (2 / features.shape[1]) ** 0.5
    return (4 * (offsets / (1.4826 * median(offsets[rows].abs())).clamp_min(least) - _FAR)).sigmoid()
