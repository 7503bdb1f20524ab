"""Each sample's true class, from votes and from its client's errors. Tensors are (samples, classes)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.defense.labels.heads import Heads
from healsplit_flwr.defense.labels.initializations import initializations
from healsplit_flwr.defense.labels.tables import Errors, count_errors
from healsplit_flwr.support.seeds import generator

_PASSES, _PLAIN_PASSES = 6, 2
_DIRTY = 0.15
_ANCHORS = 0.3
_SHARP, _BLURRED = 0.94, 0.83
_INFORMED, _PLAIN, _LEVEL = 0.25, 0.5, 0.75
"""On a scale from chance to 1, the surest votes must meet their labels so often. Short of the second, only a
level that holds into the third quarter tells wrong labels from features that say little."""
_CAUTION = 8
"""Under blurred votes, a hard sample passes for a wrong label. A trusted client's errors then count as so
much less likely."""
_CARELESS = 0.3
"""The rate of errors from which they may fully depend on the sample. In clean data, that would explain away
every error of the heads."""
_MOST_PULL, _MOST_DOUBT = 0.5, 2.0
_USUAL = torch.tensor([4.0, 0.0])
"""The weights that a few samples should not overturn."""
_UNKNOWN = -30.0
_MOST_FITTED = 20_000


@dataclass(frozen=True)
class Labeling:
    declared: Tensor
    """(samples,)"""
    sites: Sequence[Tensor]
    """The rows of each client."""
    known: Tensor
    """A mask of the classes that each sample's head can vouch for."""
    counted: Tensor
    """(samples,): false where a sample says nothing of its client's labels."""
    teaching: Tensor


def posterior(heads: Heads, labeling: Labeling, start: Tensor, earlier: Tensor) -> Tensor:
    """Alternate between heads on the healed labels and tables on the heads' votes.

    The heads begin from the labels `start`. `earlier` holds log-votes from past rounds.
    A sample whose label is not `known` keeps it.
    """
    first = functional.one_hot(start, labeling.known.shape[1]).float()
    found, fit = _alternate(heads, labeling, start, earlier, first)
    if (found.argmax(1) != start)[labeling.teaching].float().mean() > _DIRTY:
        # Two classes can merge on the way. Of several beginnings, the one that explains the labels best wins.
        for targets in initializations(heads.features, first, labeling.teaching):
            other, its_fit = _alternate(heads, labeling, start, earlier, targets)
            found, fit = (other, its_fit) if its_fit > fit else (found, fit)
    return found


def _alternate(
    heads: Heads, labeling: Labeling, start: Tensor, earlier: Tensor, targets: Tensor
) -> tuple[Tensor, float]:
    """Also return the mean log-likelihood of the declared labels."""
    known, classes = labeling.known, labeling.known.shape[1]
    declared = functional.one_hot(labeling.declared, classes).bool()
    judged = (known & declared).any(1, keepdim=True)
    counted = labeling.counted & judged[:, 0]
    teaching = labeling.teaching & counted
    if not teaching.any():
        return declared.float(), 0.0
    model = _Model(classes)
    fitted = counted.nonzero()[:: int(counted.sum()) // _MOST_FITTED + 1, 0]
    suspect = torch.cat([(~teaching[rows].any()).expand(len(rows), 1) for rows in labeling.sites])
    # A suspect's samples stand among themselves. Were they all unusual, none would be counted.
    owners = torch.cat([torch.full_like(rows, site) for site, rows in enumerate(labeling.sites, 1)])
    offsets, likelihood = _UNKNOWN * ~known, None
    for number in range(_PASSES):
        sources = torch.stack([_standardized(heads.scores(targets), known, counted), earlier], 2)
        votes = model.votes(sources, offsets).exp()
        standing = _standing(votes, owners * suspect[:, 0])
        guess = functional.one_hot(votes.argmax(1), classes).float()
        sharpness = _sharpness(model.votes(sources, _UNKNOWN * ~known)[teaching].exp(), start[teaching])
        # Sharp votes are taken at their word, or a head that has learned an error would explain it away.
        anchors = ((standing < _ANCHORS) & (sharpness >= _SHARP))[:, None]
        belief = guess
        if likelihood is not None:
            belief = torch.where(anchors, guess, functional.normalize(votes * likelihood, p=1))
        errors = count_errors(labeling.declared, labeling.sites, belief * counted[:, None], standing)
        offsets, doubt = errors.mix.log() + _UNKNOWN * ~known, 1 - votes.amax(1, keepdim=True)
        freedom = min(1, errors.rate / _CARELESS) ** 2 * (number >= _PLAIN_PASSES)
        evidence = _Evidence(sources, offsets, declared, doubt - doubt[counted].mean(), errors, freedom)
        model.fit(evidence.take(fitted))
        likelihood = model.likelihood(evidence) / torch.where(
            declared | suspect | (sharpness >= _BLURRED), 1, _CAUTION
        )
        found = functional.normalize(model.votes(sources, offsets).exp() * likelihood, p=1, eps=1e-30)
        found = torch.where(judged, found, declared.float())
        # As in the step: squaring breaks ties, and a label that is wrong at random teaches nothing.
        targets = functional.normalize(found.square(), p=1) * (errors.leads | declared)
    joint = model.votes(sources, offsets) + model.likelihood(evidence).log()
    found = torch.where(suspect | (sharpness > 0), found, declared.float())
    return found, float(joint.logsumexp(1)[counted].mean())


@dataclass(frozen=True)
class _Evidence:
    sources: Tensor
    """(samples, classes, 2): the heads' scores and the earlier votes."""
    offsets: Tensor
    declared: Tensor
    doubt: Tensor
    """(samples, 1)"""
    errors: Errors
    freedom: float

    def take(self, rows: Tensor) -> "_Evidence":
        parts = self.sources[rows], self.offsets[rows], self.declared[rows], self.doubt[rows]
        return _Evidence(*parts, self.errors.take(rows), self.freedom)


class _Model:
    """A few numbers that make scores and tables into probabilities, such that the labels are likeliest."""

    def __init__(self, classes: int) -> None:
        self._weights = torch.tensor([2.0, 0.0])
        self._bias = torch.zeros(classes)
        self._habits = torch.zeros(3)

    def votes(self, sources: Tensor, offsets: Tensor) -> Tensor:
        return (sources @ self._weights + self._bias + offsets).log_softmax(1)

    def likelihood(self, evidence: _Evidence) -> Tensor:
        """People err more on a doubtful sample, and towards the classes that it resembles."""
        errors, (pull, doubt, level) = evidence.errors, evidence.freedom * self._habits.tanh()
        lures = (
            _MOST_PULL * pull * evidence.sources[..., 0] + _MOST_DOUBT * doubt * evidence.doubt + level
        ).exp()
        lured = torch.where(evidence.declared, 1, (lures * evidence.declared).sum(1, keepdim=True))
        return errors.likelihood * lured / (errors.right + (1 - errors.right) * (lures @ errors.pattern.T))

    @torch.enable_grad()
    def fit(self, evidence: _Evidence) -> None:
        parameters = [part.requires_grad_() for part in (self._weights, self._bias, self._habits)]
        optimizer = torch.optim.LBFGS(parameters, max_iter=10, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            prior = (
                self._bias.square().sum()
                + self._habits.square().sum()
                + (self._weights - _USUAL).square().sum()
            )
            joint = self.votes(evidence.sources, evidence.offsets) + self.likelihood(evidence).log()
            value = (prior - joint.logsumexp(1).sum()) / len(joint)
            value.backward()
            return value

        optimizer.step(loss)
        self._weights, self._bias, self._habits = (part.detach() for part in parameters)
        self._weights.clamp_(min=0)


def _sharpness(votes: Tensor, labels: Tensor) -> float:
    """How often the second quarter of the votes meets its label, against the surest, with luck allowed for.

    Wrong labels are as common in both, and wrong votes are not. Votes that seldom meet any label get 0.
    """
    standing, agreed, classes = _standing(votes), votes.argmax(1) == labels, votes.shape[1]
    first, second, third = (agreed[standing // 0.25 == quarter].float() for quarter in range(3))
    surest, later = ((classes * part.mean() - 1) / (classes - 1) for part in (first, third))
    if not (len(second) and surest > _INFORMED and (surest > _PLAIN or later > _LEVEL * surest)):
        return 0.0
    return float((second.mean() + (0.5 / len(second)) ** 0.5) / first.mean())


def _standardized(scores: Tensor, known: Tensor, counted: Tensor) -> Tensor:
    means = (scores * known).sum(1, keepdim=True) / known.sum(1, keepdim=True).clamp_min(1)
    offsets = (scores - means) * known
    return (offsets / offsets[known & counted[:, None]].square().mean().sqrt().clamp_min(1e-12)).clamp(
        -20, 20
    )


def _standing(votes: Tensor, groups: Tensor | int = 0) -> Tensor:
    """From 0 for the surest vote for its class in a group, to 1. A hard class thus is counted too."""
    sureness, guess = votes.max(1)
    guess = guess + groups * votes.shape[1]
    # Ties fall at random, because files that were misplaced together often lie together.
    drawn = torch.randperm(len(votes), generator=generator("standing"))
    order, sizes = drawn[(guess - sureness.double() / 2)[drawn].argsort(stable=True)], guess.bincount()
    places = torch.empty_like(order).index_put_((order,), torch.arange(len(order)))
    return (places - (sizes.cumsum(0) - sizes)[guess]) / sizes[guess]
