"""Targets for the first heads, other than the declared labels. Tensors are (samples, classes).

A small class whose label a large one often gets would otherwise lose its mean to that one, for good.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.defense.graph.neighbors import among
from healsplit_flwr.support.seeds import generator

_MOST_LINKED = 16_000
_NEIGHBORS, _PASSES = 20, 3


def initializations(features: Tensor, declared: Tensor, teaching: Tensor) -> Iterator[Tensor]:
    """The posterior from the neighbors' votes and one table for everybody, after each of a few passes."""
    rows = teaching.nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=generator("beginnings"))[:_MOST_LINKED]]
    if len(rows) <= _NEIGHBORS:
        return
    labels, near = declared[rows], among(features[rows], _NEIGHBORS).indices
    found = labels
    for _ in range(_PASSES):
        votes = functional.embedding_bag(near, found) + 1e-3
        counts = functional.one_hot(votes.argmax(1), labels.shape[1]).float().T @ labels
        found = functional.normalize(votes * (labels @ functional.normalize(counts + 0.05, p=1).T), p=1)
        yield torch.zeros_like(declared).index_copy_(0, rows, found)
