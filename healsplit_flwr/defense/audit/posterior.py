"""Each sample's true class, from votes and from how its client's labels go wrong.

Tensors are (samples, classes), and a table is (true class, declared label).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

_PASSES = 6
_LEAST_COUNTED, _MOST_COUNTED = 0.5, 0.9
"""The surer part of each class's votes. The rest would enter the heads' own errors into the tables, and the
cleaner the labels are, the more those would matter."""
_ANCHORS = 0.3
_SHARED = 10
"""A client's table starts from this many samples of each class that go wrong as everybody's do."""
_LEAD = 0.05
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


def posterior(
    score: Callable[[Tensor], Tensor], labeling: Labeling, start: Tensor, earlier: Tensor
) -> Tensor:
    """Alternate between heads on the healed labels and tables on the heads' votes.

    `score` fits heads to targets, first to the labels `start`. `earlier` holds log-votes from past rounds, or
    zeros. A sample whose label is not `known` keeps it.
    """
    known, classes = labeling.known, labeling.known.shape[1]
    declared = functional.one_hot(labeling.declared, classes).bool()
    judged = (known & declared).any(1, keepdim=True)
    counted = labeling.counted & judged[:, 0]
    if not counted.any():
        return declared.float()
    targets, scale = functional.one_hot(start, classes).float(), _Scale(classes)
    offsets, likelihood = _UNKNOWN * ~known, None
    for _ in range(_PASSES):
        sources = torch.stack([_standardized(score(targets), known, counted), earlier])
        votes = scale(sources, offsets).exp()
        guess = functional.one_hot(votes.argmax(1), classes).float()
        belief = guess if likelihood is None else functional.normalize(votes * likelihood, p=1)
        standing = _standing(votes)
        # The surest votes are taken at their word, or a head that has learned an error would explain it away.
        belief = torch.where((standing < _ANCHORS)[:, None], guess, belief)
        errors = _Errors(labeling, belief * counted[:, None], standing)
        likelihood, mix, leads = errors.apply()
        offsets = mix.log() + _UNKNOWN * ~known
        scale.fit(sources[:, counted], offsets[counted], likelihood[counted])
        found = functional.normalize(scale(sources, offsets).exp() * likelihood, p=1, eps=1e-30)
        found = torch.where(judged, found, declared.float())
        # As in the step: squaring breaks ties, and a label that is wrong at random teaches nothing.
        targets = functional.normalize(found.square(), p=1) * (leads | declared)
    return found


class _Errors:
    """The clients' tables, each shrunk towards the shared one at that client's own rate of errors."""

    def __init__(self, labeling: Labeling, belief: Tensor, standing: Tensor) -> None:
        self._declared, self._sites, self._belief = labeling.declared, labeling.sites, belief
        surest = standing < _LEAST_COUNTED
        right = belief.gather(1, self._declared[:, None])[surest].sum() / belief[surest].sum().clamp_min(1e-9)
        self._sure = (
            belief * (standing < min(_MOST_COUNTED, _LEAST_COUNTED + 1.25 * float(1 - right)))[:, None]
        )
        self._others = ~torch.eye(belief.shape[1], dtype=torch.bool)
        counts = self._counts(torch.arange(len(belief)))
        wrong = (counts + 1 / len(counts)) * self._others
        self._pattern, self._rates = functional.normalize(wrong, p=1), wrong.sum(1) / (counts.sum(1) + 1)
        self._mix = functional.normalize(belief.sum(0) + 1, p=1, dim=0)

    def apply(self) -> tuple[Tensor, Tensor, Tensor]:
        """P(declared | true); the client's class mix over everybody's; the errors that it often makes."""
        likelihood, mixes = torch.empty_like(self._belief), torch.empty_like(self._belief)
        leads = torch.empty_like(self._belief, dtype=torch.bool)
        for rows in self._sites:
            table, labels, sizes = self._table(rows), self._declared[rows], self._belief[rows].sum(0)
            likelihood[rows] = table[:, labels].T
            mixes[rows] = functional.normalize(sizes + 2 * _SHARED * self._mix, p=1, dim=0) / self._mix
            leads[rows] = (functional.normalize(table * sizes[:, None], p=1, dim=0) > _LEAD)[:, labels].T
        return likelihood.clamp_min(1e-9), mixes, leads

    def _counts(self, rows: Tensor) -> Tensor:
        return torch.zeros(self._others.shape).index_add_(1, self._declared[rows], self._sure[rows].T)

    def _table(self, rows: Tensor) -> Tensor:
        counts = self._counts(rows)
        dirt = ((counts * self._others).sum() + 0.5) / (counts.sum(1) @ self._rates + 0.5)
        rates = (dirt * self._rates).clamp(max=0.98)
        prior = self._pattern * rates[:, None] + (1 - rates).diag()
        return functional.normalize(counts + _SHARED * prior, p=1)


class _Scale:
    """Turns scores into log-probabilities, with the weights under which the declared labels are likeliest."""

    def __init__(self, classes: int) -> None:
        self._weights, self._bias = torch.tensor([2.0, 0.0]), torch.zeros(classes)

    def __call__(self, sources: Tensor, offsets: Tensor) -> Tensor:
        return (torch.tensordot(self._weights, sources, 1) + self._bias + offsets).log_softmax(1)

    @torch.enable_grad()
    def fit(self, sources: Tensor, offsets: Tensor, likelihood: Tensor) -> None:
        some = slice(None, None, len(offsets) // _MOST_FITTED + 1)
        sources, offsets, logs = sources[:, some], offsets[some], likelihood[some].log()
        parameters = [self._weights.requires_grad_(), self._bias.requires_grad_()]
        optimizer = torch.optim.LBFGS(parameters, max_iter=10, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            prior = self._bias.square().sum() + self._weights.square().sum() / 100
            value = (prior - (self(sources, offsets) + logs).logsumexp(1).sum()) / len(logs)
            value.backward()
            return value

        optimizer.step(loss)
        self._weights, self._bias = self._weights.detach().clamp_min(0), self._bias.detach()


def _standardized(scores: Tensor, known: Tensor, counted: Tensor) -> Tensor:
    offsets = (
        scores - (scores * known).sum(1, keepdim=True) / known.sum(1, keepdim=True).clamp_min(1)
    ) * known
    return (offsets / offsets[known & counted[:, None]].square().mean().sqrt().clamp_min(1e-12)).clamp(
        -20, 20
    )


def _standing(votes: Tensor) -> Tensor:
    """From 0 for the surest vote for its class, to 1. A hard class thus keeps its part of the count."""
    sureness, guess = votes.max(1)
    order, sizes = (guess - sureness.double() / 2).argsort(stable=True), guess.bincount()
    places = torch.empty_like(order).index_put_((order,), torch.arange(len(order)))
    return (places - (sizes.cumsum(0) - sizes)[guess]) / sizes[guess]
