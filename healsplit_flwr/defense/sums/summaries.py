"""The sums that a site releases.

Each sample adds one term to a sum. The term depends only on that sample and on the request, and its length is
at most 1 whatever those hold. That is all that the guarantee needs of this file.
"""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.defense.labels import bayes
from healsplit_flwr.defense.sums.requests import LEADS, OCTAVES, Request, Statistic, shapes

CONSTANT = 0.2
"""It is appended to a sample of about unit length, and gives the gradient of the biases."""
_CLIP = 0.25
"""A sample's gradient is cut to this length. Most are then as long as the noise was made for."""
_CLIP_OF_FEW = 2.0
"""Over the number of classes. Few classes tend to overlap, and cutting would then distort the risks."""
_BLOCK = 4096


def summarize(
    request: Request, features: Tensor, labels: Tensor, groups: Tensor | None = None, *, classes: int
) -> dict[str, Statistic]:
    """`groups` numbers each sample's patient. A patient's term is the mean of its samples' terms."""
    wanted = shapes(request, classes, features.shape[1])
    totals = {name: torch.zeros(shape, dtype=torch.float64) for name, shape in wanted.items()}
    weights = torch.ones(len(labels), dtype=torch.float64)
    if groups is not None:
        _, patients, sizes = groups.unique(return_inverse=True, return_counts=True)
        weights /= sizes[patients]
    for start in range(0, len(labels), _BLOCK):
        rows = slice(start, start + _BLOCK)
        terms = Terms(request, features[rows], labels[rows], classes)
        for name, total in totals.items():
            left, right = terms.factors(name)
            total += ((weights[rows, None] * left).T @ right).view_as(total)
    return {name: Statistic(total, 1.0, request.shares[name]) for name, total in totals.items()}


class Terms:
    """Each method is a statistic. A sample's term is the outer product of its rows in the two results."""

    def __init__(self, request: Request, features: Tensor, labels: Tensor, classes: int) -> None:
        self._given = {name: tensor.double() for name, tensor in request.tensors.items()}
        self._features = features.float().nan_to_num(0, 0, 0).double()
        self._labels, self._declared = labels.clamp(0, classes - 1), _one_hot(labels, classes)
        self._ones = self._features.new_ones(len(labels), 1)

    def factors(self, name: str) -> tuple[Tensor, Tensor]:
        """The one place that bounds a term's length."""
        left, right = getattr(self, f"_{name}")()
        return left / (left.norm(dim=1) * right.norm(dim=1)).clamp_min(1)[:, None], right

    def _directions(self) -> tuple[Tensor, Tensor]:
        return self._ones, functional.normalize(self._features)

    def _counts(self) -> tuple[Tensor, Tensor]:
        return self._ones, self._declared

    def _lengths(self) -> tuple[Tensor, Tensor]:
        """A length is divided between the two powers of two around it."""
        places = (self._around.norm(dim=1, keepdim=True).log2() + OCTAVES // 2).clamp(0, OCTAVES - 1)
        return self._ones, (1 - (places - torch.arange(OCTAVES)).abs()).clamp_min(0)

    def _sums(self) -> tuple[Tensor, Tensor]:
        return self._declared, functional.normalize(self._around)

    def _spread(self) -> tuple[Tensor, Tensor]:
        """The scatter matrix times a few public directions. The whole matrix would be too many numbers."""
        along = exact_product(self._around, self._given["probes"])
        return functional.normalize(along), functional.normalize(self._around)

    def _gradient(self) -> tuple[Tensor, Tensor]:
        """Of logistic regression. A site that was sent its errors' rate and pattern trains on posteriors."""
        given, chances, targets = self._given, self._logits.softmax(1), self._declared
        if "rate" in given and "pattern" in given:
            # The head has learned the error too. Squaring its odds favors the true class over the label.
            sure, pattern = (2 * self._logits).softmax(1), given["pattern"].clamp(0, 1).T[self._labels]
            right = (sure * targets).sum(1, keepdim=True)
            targets = bayes.apply(sure, right, targets.bool(), pattern, given["rate"].clamp(0, 1))
        even = self._around - exact_product(exact_product(self._around, given["axes"]), given["axes"].T)
        inputs = torch.cat([even / given["length"].clamp_min(1e-12), CONSTANT * self._ones], 1)
        clip = max(_CLIP, _CLIP_OF_FEW / targets.shape[1])
        # A far sample is shortened first, so that its length cannot magnify a rounding error.
        return (targets - chances) / clip, inputs * (4 / inputs.norm(dim=1, keepdim=True)).clamp(max=1)

    def _tally(self) -> tuple[Tensor, Tensor]:
        """(whether the guess is the commonest class, its lead, whether it is the label)"""
        leads, guesses = self._leads
        bins = torch.bucketize(leads, LEADS.double()) + (len(LEADS) + 1) * (guesses == self._given["common"])
        return _one_hot(bins, 2 * len(LEADS) + 2), _one_hot((guesses == self._labels).long(), 2)

    def _confusion(self) -> tuple[Tensor, Tensor]:
        """The error model's counts, with each sure guess for the true class."""
        leads, guesses = self._leads
        sure = (leads >= self._given["sure"])[:, None]
        return _one_hot(guesses, self._declared.shape[1]) * sure, self._declared

    @cached_property
    def _around(self) -> Tensor:
        return self._features - self._given["center"]

    @cached_property
    def _logits(self) -> Tensor:
        return exact_product(self._features, self._given["weight"]) + self._given["bias"]

    @cached_property
    def _leads(self) -> tuple[Tensor, Tensor]:
        best = self._logits.topk(2).values
        return best[:, 0] - best[:, 1], self._logits.argmax(1)


def _one_hot(places: Tensor, count: int) -> Tensor:
    return (places[:, None] == torch.arange(count)).double()


def exact_product(rows: Tensor, matrix: Tensor) -> Tensor:
    """`rows @ matrix.T`, on values that are rounded to so few digits that it is exact.

    How a product is rounded depends on a row's place among the others. A hostile server could choose a matrix
    that leaves nothing but this rounding, and one more sample would then change every term.
    """
    bits = (53 - rows.shape[1].bit_length()) // 2

    def digits(values: Tensor) -> tuple[Tensor, Tensor]:
        exponents = values.abs().amax(1, keepdim=True).frexp().exponent.clamp_min(-300) - bits
        units = exponents.double().exp2()
        return (values / units).round_(), units

    (left, left_units), (right, right_units) = digits(rows), digits(matrix)
    return left @ right.T * left_units * right_units.T
