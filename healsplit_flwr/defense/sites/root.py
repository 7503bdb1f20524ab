"""How far each client's labels agree with a few trusted samples. Tables are (clients, classes)."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from healsplit_flwr.defense.graph.features import JointSpace
from healsplit_flwr.defense.graph.neighbors import Neighbors, among, nearest_of_all
from healsplit_flwr.types import Record

PROBE = 256
_NEIGHBORS = 5
_FEWEST_SAMPLES = 10
_DEVIATIONS = 3
REFUTED = 0.35
"""Of the best agreement. Below it, labels are mostly wrong."""


@dataclass(frozen=True)
class Agreement:
    overall: float
    """1 is as well as the best client does under the same labels, and 0 is chance."""
    refuted: Tensor
    """(classes,): the labels under which the client clearly sends something else."""


def agreements(
    probes: Mapping[str, Record], root: Record, server_half: nn.Module, classes: int, *, seed: int
) -> dict[str, Agreement]:
    """A hundred samples are too few to judge one label, and enough to judge some dozens together."""
    space, held = JointSpace(root.smashed, server_half, seed=seed), root.labels.bincount(minlength=classes)
    count = min(_NEIGHBORS, len(root) - 1)
    own = _lifts(among(space.pool, count), root.labels, root.labels, held)
    lifts = [
        _lifts(nearest_of_all(space(probe.smashed), space.pool, count), probe.labels, root.labels, held)
        for probe in probes.values()
    ]
    labels = [probe.labels for probe in probes.values()]
    counts = torch.stack([row.bincount(minlength=classes) for row in labels]) * (held > 0)
    means = torch.stack([row.bincount(lift, classes) for row, lift in zip(labels, lifts, strict=True)])
    means /= counts.clamp_min(1)

    telling = counts >= _FEWEST_SAMPLES
    # Clients are compared with the best one. But that may be wrong too, or may send only the most typical
    # samples, so its agreement is kept near the root's agreement with itself.
    itself = root.labels.bincount(own, classes) / held.clamp_min(1)
    best = (means * telling).amax(0).minimum(1.25 * itself.clamp_min(own.mean() / 2)).maximum(itself / 2)
    noise = own.std(correction=0) / counts.clamp_min(1).sqrt()
    refuted = telling & (means + _DEVIATIONS * noise / 2 < REFUTED * best)
    standard = (counts * best.clamp_min(own.mean() / 4)).sum(1)
    overall = torch.where(standard > 0, (counts * means).sum(1) / standard, 1).clamp(max=1)
    return {name: Agreement(float(overall[row]), refuted[row]) for row, name in enumerate(probes)}


def _lifts(neighbors: Neighbors, labels: Tensor, root_labels: Tensor, held: Tensor) -> Tensor:
    """The share of each sample's nearest root samples that have its label, above chance."""
    votes = functional.one_hot(root_labels[neighbors.indices], len(held)).sum(1) / held.clamp_min(1)
    return functional.normalize(votes, p=1).gather(1, labels[:, None])[:, 0] - 1 / (held > 0).sum()
