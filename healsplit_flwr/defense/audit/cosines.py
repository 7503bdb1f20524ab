"""Nearest neighbors by angle."""

import torch
from torch import Tensor

_BLOCK = 2048


def closest(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The cosines and rows of each unit vector's nearest others."""
    parts = []
    for start in range(0, len(points), _BLOCK):
        cosines = points[start : start + _BLOCK] @ points.T
        cosines.diagonal(start).fill_(-2)
        parts.append(cosines.topk(min(count, len(points) - 1)))
    return torch.cat([part.values for part in parts]), torch.cat([part.indices for part in parts])
