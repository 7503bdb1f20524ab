"""Camps: groups of clients that send the same kinds of sample under different labels."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.support.seeds import derive_seed

_MOST_CLIENTS = 64
"""Every pair is compared, so a larger round is represented by this many."""
_FEWEST_SAMPLES = 8
_FEWEST_MATCHES = 3
FEW_CLASSES = 4
SIGNIFICANT = 2.5
_ALIKE = 0.5
"""The cosine from which two clients' class means show the same kind of sample."""


def find_camps(
    features: Mapping[str, Tensor],
    labels: Mapping[str, Tensor],
    classes: int,
    clashes: dict[str, set[str]],
    *,
    seed: int,
) -> list[list[str]]:
    """Return the camps, largest first, or none. A client that disagrees with nobody is in the first.

    `clashes` remembers who disagreed with whom until they agree again: as the model learns to tell the camps
    apart, their samples stop looking alike.
    """
    names = sorted(sorted(features, key=lambda name: derive_seed(seed, "camps", name))[:_MOST_CLIENTS])
    means, holds = zip(*(_class_means(features[name], labels[name], classes) for name in names), strict=True)
    if classes < FEW_CLASSES:
        stances = _leanings([(features[name], labels[name]) for name in names], torch.stack(means))
    else:
        stances = _stances(torch.stack(means), torch.stack(holds))
    for row, name in enumerate(names):
        known = clashes.pop(name, set())
        stances[row] -= (stances[row] == 0).float() * torch.tensor([other in known for other in names])
        if found := (known - set(names)) | {
            names[other] for other in (stances[row] < 0).nonzero()[:, 0].tolist()
        }:
            clashes[name] = found
    camps, left = [], torch.stack(holds).any(1).nonzero()[:, 0]
    while len(left):
        among = stances[left][:, left]
        leader = int((among > 0).sum(1).argmax())
        against = among[among[leader] > 0].sum(0) < 0
        against[leader] = False
        camps.append([names[row] for row in left[~against].tolist()])
        left = left[against]
    return sorted(camps, key=len, reverse=True) if len(camps) > 1 else []


def _class_means(features: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Unit vectors (classes, width) around the client's own center, and which classes it holds."""
    counts = labels.bincount(minlength=classes)
    holds = counts >= _FEWEST_SAMPLES
    means = (
        torch.zeros(classes, features.shape[1]).index_add_(0, labels, features) / counts.clamp_min(1)[:, None]
    )
    center = means[holds].sum(0) / holds.sum().clamp_min(1)
    return functional.normalize(means - center) * holds[:, None], holds


def _stances(means: Tensor, holds: Tensor) -> Tensor:
    """(clients, clients): 1 if two give similar samples the same labels, -1 if other ones, 0 if unknown."""
    stances, own = torch.zeros(len(means), len(means)), torch.arange(means.shape[1])
    for row, mine in enumerate(means):
        cosines = torch.einsum("cw,ndw->ncd", mine, means)
        closeness, match = cosines.max(2)
        mutual = cosines.argmax(1).gather(1, match) == own
        # A match counts only if both clients hold both classes. A missing one would match its lookalike.
        both = holds[row] & holds
        telling = mutual & (closeness > _ALIKE) & both & both.gather(1, match)
        same, other = ((telling & kind).sum(1) for kind in (match == own, match != own))
        stances[row] = (same - other).sign() * (same + other >= min(_FEWEST_MATCHES, len(own)))
    return stances.fill_diagonal_(1)


def _leanings(clients: Sequence[tuple[Tensor, Tensor]], means: Tensor) -> Tensor:
    """As `_stances`, where few classes leave too few matches to count.

    Two clients agree if each one's labels follow the other's class means better than shuffled labels would.
    How common a class is at either plays no part.
    """
    deviations = torch.zeros(len(means), len(means))
    for row, (features, labels) in enumerate(clients):
        along = torch.einsum("sw,ncw->nsc", features - features.mean(0), means)
        declared = functional.one_hot(labels, means.shape[1]).float()
        terms = (along * (declared - declared.mean(0))).sum(2)
        deviations[row] = terms.sum(1) / terms.norm(dim=1).clamp_min(1e-9)
    both = (deviations + deviations.T) / 2
    return (both.sign() * (both.abs() > SIGNIFICANT)).fill_diagonal_(1)
