"""Fitting the error model where all samples are at hand, with votes from cross-validated linear heads.

Wrong labels blur the heads. So once errors show, the heads learn the model's posteriors in place of the
labels, for as long as that explains the labels better. Tensors are (samples, classes).
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.defense.graph.neighbors import among
from healsplit_flwr.defense.labels.error_model import ErrorModel, fit_errors
from healsplit_flwr.defense.labels.heads import Heads, centered
from healsplit_flwr.defense.labels.held_out import judge_held_out
from healsplit_flwr.defense.labels.synonyms import find_synonyms
from healsplit_flwr.support.seeds import generator

_FEWEST_EXAMPLES = 5
_LATER_PASSES = 3
_HEAVY = 0.15
"""From this error rate on, a large class's errors can outnumber a small class under that one's own label."""
_NEIGHBORS, _NEIGHBOR_PASSES, _MOST_LINKED = 10, 3, 16_000


@dataclass(frozen=True)
class Estimate:
    posterior: Tensor
    """A sample that could not be judged keeps its label."""
    model: ErrorModel | None
    synonyms: list[tuple[int, int]]


def estimate(
    features: Tensor,
    labels: Tensor,
    sites: Tensor,
    roles: Tensor,
    classes: int,
    *,
    seed: int,
    tested: Tensor | None = None,
) -> Estimate:
    """`roles` is (samples, 3): whether a sample is judged, may teach the heads, and may teach them first.

    Samples past the end of `roles` are held out: they are judged, and have no part in how any other one is.
    Among those, `tested` tells the test samples from the validation samples.
    """
    (judged, teaching, first), count = roles.T, len(roles)
    features, meant = centered(features, first), torch.arange(classes)
    rows = judged.nonzero()[:, 0]
    synonyms = find_synonyms(features[rows], labels[rows], sites[rows], classes)
    for kept, other in synonyms:
        meant[other] = kept
    known = meant[labels[:count][first]].bincount(minlength=classes) >= _FEWEST_EXAMPLES
    rows, held_out = (part[known[meant[labels[part]]]] for part in (rows, torch.arange(count, len(labels))))
    posterior, model = functional.one_hot(labels, classes).float(), None
    if known.sum() > 1:
        samples = features[rows], meant[labels[rows]], sites[rows], first[rows]
        passes = _Passes(*samples, int(sites.max()) + 1, known, seed)
        found = (model := passes.run(teaching[rows]).recalibrate()).posterior
        if len(held_out):
            votes = passes.votes_like(model, features[held_out])
            parts = torch.ones_like(held_out, dtype=torch.bool) if tested is None else tested[held_out]
            others = judge_held_out(model, votes, meant[labels[held_out]], sites[held_out], parts)
            found = torch.cat([found, others])
            rows = torch.cat([rows, held_out])
        clear = torch.tensor(
            [model.judgeable or model.needs_repair(site) for site in range(model.site_count)]
        )
        posterior[rows] = found.where(
            clear[sites[rows], None], functional.one_hot(meant[labels[rows]], classes)
        )
        for kept, other in synonyms:  # Each site gets its answers under its own name for the class.
            theirs = rows[torch.isin(sites[rows], sites[:count][labels[:count] == other])]
            posterior[theirs, other], posterior[theirs, kept] = posterior[theirs, kept], 0
    return Estimate(posterior, model, synonyms)


@dataclass(frozen=True)
class _Passes:
    features: Tensor
    labels: Tensor
    sites: Tensor
    first: Tensor
    site_count: int
    known: Tensor
    seed: int
    _voters: dict[int, Callable[[Tensor], Tensor]] = field(default_factory=dict)
    """The heads behind each model, by its `id`."""

    def votes_like(self, model: ErrorModel, features: Tensor) -> Tensor:
        return self._voters[id(model)](features).masked_fill(~self.known, -torch.inf)

    def run(self, teaching: Tensor) -> ErrorModel:
        declared, first = functional.one_hot(self.labels, len(self.known)).float(), self.first
        heads, linked = Heads(self.features, first, seed=self.seed), first.sum() > _NEIGHBORS
        starts = [model := self._fit(heads, declared, presume_clean=True)]
        if not model.informed:
            return model
        if linked and (not model.judgeable or model.errors > _HEAVY * len(declared)):
            # Many errors can blur the heads so much that they pass for overlap. Start again from neighbors.
            second = self._fit(heads, self._by_neighbors(declared, first))
            second = self._fit(heads, second.posterior, presume_clean=not model.shows_errors)
            # Neighbors' labels are a guide only if most labels are right and the features are good.
            if second.judgeable and second.right > 0.5:
                starts.append(second)
        if not (starts := [start for start in starts if start.shows_errors]):
            return model
        if not torch.equal(first, teaching):
            heads = Heads(self.features, teaching, seed=self.seed)
        return max((self._refined(heads, start) for start in starts), key=lambda found: found.log_likelihood)

    def _refined(self, heads: Heads, model: ErrorModel) -> ErrorModel:
        for _ in range(_LATER_PASSES):
            if (later := self._fit(heads, model.posterior)).log_likelihood <= model.log_likelihood:
                break
            model = later
        return model

    def _fit(self, heads: Heads, targets: Tensor, *, presume_clean: bool = False) -> ErrorModel:
        votes, voter = heads.fit(targets)
        votes = votes.masked_fill(~self.known, -torch.inf)
        model = fit_errors(
            votes, self.labels, self.sites, self.site_count, trusted=self.first, presume_clean=presume_clean
        )
        self._voters[id(model)] = voter
        return model

    def _by_neighbors(self, declared: Tensor, teaching: Tensor) -> Tensor:
        """Targets by the neighbors' labels. Unlike a class's mean, those do not depend on its size."""
        rows = teaching.nonzero()[:, 0]
        rows = rows[torch.randperm(len(rows), generator=generator(self.seed, "linked"))[:_MOST_LINKED]]
        near, found = among(self.features[rows], _NEIGHBORS).indices, declared[rows]
        for _ in range(_NEIGHBOR_PASSES):
            votes = functional.embedding_bag(near, found) + 1e-3
            counts = functional.one_hot(votes.argmax(1), len(self.known)).float().T @ declared[rows]
            found = functional.normalize(
                votes * functional.normalize(counts + 0.05, p=1).T[self.labels[rows]], p=1
            )
        return torch.zeros_like(declared).index_copy_(0, rows, found)
