"""How the labels of two tasks bear on each other (Eq. 7-8). There are K samples."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

_TOLERANCE = 1e-9


def label_gradients(losses: Tensor, labels: Tensor, count: int, shared: Sequence[Tensor]) -> Tensor:
    """For each label, the gradient of its samples' loss on the shared parameters: (count, parameters)."""
    gradients = torch.zeros(count, sum(parameter.numel() for parameter in shared))
    for label in labels.unique().tolist():
        parts = torch.autograd.grad(losses[labels == label].sum(), list(shared), retain_graph=True)
        gradients[label] = torch.cat([part.flatten() for part in parts])
    return gradients


def gradient_interaction(first: Tensor, second: Tensor) -> Tensor:
    """Eq. 7: the cosine between each gradient of one task and each of the other."""
    return functional.normalize(first) @ functional.normalize(second).T


def influence_matrix(
    graph: sparse.csr_array,
    tas: np.ndarray,
    interaction: np.ndarray,
    first_labels: np.ndarray,
    second_labels: np.ndarray,
    *,
    beta: float,
) -> np.ndarray:
    """Eq. 8, shaped like `interaction`: where walks from each first label end among the second labels.

    Each row is divided by its label's count, so it sums to 1 if any sample has that label.
    """
    edges = graph.tocoo()
    affinity = (1 + interaction[first_labels[edges.row], second_labels[edges.col]].clip(-1, 1)) / 2
    values = edges.data.astype(np.float64) * tas[edges.col] * affinity
    steps = sparse.csr_array((values, (edges.row, edges.col)), shape=graph.shape)
    steps += sparse.diags_array((steps.sum(axis=1) == 0).astype(float))
    steps = (steps / steps.sum(axis=1)[:, None]).tocsr()

    # Iterating solves (I - beta P) X = (1 - beta) F. Factorizing would fill in a neighbor graph.
    ends = start = np.eye(interaction.shape[1])[second_labels]
    for _ in range(math.ceil(math.log(_TOLERANCE, beta))):
        ends = (1 - beta) * start + beta * (steps @ ends)
    members = np.eye(interaction.shape[0])[first_labels]
    return members.T @ ends / members.sum(axis=0).clip(min=1)[:, None]
