"""The one model of label errors. Training and the findings both read it.

A sample's *votes* are scores for each class, from a source that never saw the sample's label. The model
explains the declared labels in two steps. The votes, scaled by a temperature, give the chances of the true
class. The site then gives the right label, except at its *error rate*, when it follows its *pattern*.

A site has one rate for all classes. That is what tells errors from classes that overlap: errors also hit the
samples whose votes are sure, and overlap does not. Tensors are (samples, classes) unless stated.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.defense.labels import bayes
from healsplit_flwr.defense.labels.patterns import pattern_chances
from healsplit_flwr.defense.labels.votes import (
    are_clustered,
    beat_chance,
    blur_of,
    cluster_fit,
    cluster_logits,
    spread_of,
    standardized,
    surer_half,
)
from healsplit_flwr.support import eager
from healsplit_flwr.types import ErrorRate

_PRICE = 0.08
"""Taken off the log-likelihood for each scattered error. A fitted pattern gains that much by luck."""
_UNUSUAL = 0.1
"""So many samples of each class are expected to look like another. It keeps small classes from being lost."""
_HEAVY = 0.17
"""From this share of scattered errors on, the temperature comes from the votes' clusters alone."""
_LEAST_RIGHT = 0.25
"""An explanation must leave this share of the labels right, since the votes were learned from them."""
_UNKNOWN = -1e4
_ITERATIONS = 4
_MOST_FITTED = 2**21


@dataclass
class _Parameters:
    log_scale: Tensor
    bias: Tensor
    shared_rate: Tensor
    """As a logit."""

    def scaled(self, votes: Tensor) -> Tensor:
        return self.log_scale.exp() * votes + self.bias

    def penalty(self, errors: bool) -> Tensor:
        """A prior that matters for a few hundred samples: fairly sharp votes, and few errors."""
        sharp, biases = (self.log_scale - 1.4) ** 2, self.bias.square().sum()
        return biases + (3 * sharp + (self.shared_rate + 3) ** 2 / 4 if errors else sharp / 2)


@dataclass
class ErrorModel:
    """Build it with `fit_errors`."""

    votes: Tensor
    offsets: Tensor
    """Added to the scaled votes: how common each label is, or very low for an unknown class."""
    labels: Tensor
    sites: Tensor
    """(samples,): each one's site, numbered from 0."""
    site_count: int
    trusted: Tensor
    """(samples,): a mask of those that fit the temperature. A hostile site's could make others look wrong."""
    parameters: _Parameters
    posterior: Tensor
    """The chances of each sample's true class, given its votes and its label."""
    spread: Tensor | None = None
    """By which the `votes` were divided."""
    log_likelihood: float = 0.0
    """Of the declared labels, over all of the sites' possible rates."""
    blur: float = 1.0
    """How unsure even the surest votes are: 1 minus the chance that a class's surest quarter reaches."""
    rates: list[ErrorRate] = field(default_factory=list)

    def needs_repair(self, site: int) -> bool:
        return bayes.stands_out(self.rates[site], self.blur)

    @property
    def judgeable(self) -> bool:
        """Whether errors can be told from hard samples: some votes are sure, or most sites clearly err."""
        return (
            self.blur <= bayes.SHARP
            or 2 * sum(map(self.needs_repair, range(self.site_count))) > self.site_count
        )

    @property
    def informed(self) -> bool:
        """Whether the votes say anything about the trusted labels."""
        guesses = self._known_votes.argmax(1)
        return beat_chance(guesses[self.trusted], self.labels[self.trusted], self.votes.shape[1])

    @property
    def right(self) -> float:
        """The expected share of the trusted labels that are right."""
        return float(self.posterior[self._declared][self.trusted].mean())

    @property
    def shows_errors(self) -> bool:
        return max(rate.low for rate in self.rates) > bayes.NOTABLE

    @property
    def errors(self) -> float:
        """The expected number of wrong labels."""
        return float(self.posterior[~self._declared].sum())

    @property
    def scattered(self) -> float:
        """The expected number of errors that the pattern does not predict."""
        return float(self._scattered.sum())

    @property
    def _scattered(self) -> Tensor:
        return (self.posterior * ~self._declared * (1 - self._pattern)).sum(1)

    @property
    def merit(self) -> float:
        return self.log_likelihood - _PRICE * self.scattered

    def counts(self, site: int) -> Tensor:
        """(true class, declared label): the expected numbers of the site's samples."""
        own = self.sites == site
        return bayes.summarize(self.posterior[own], self.labels[own])

    def judge(self, votes: Tensor, labels: Tensor, sites: Tensor) -> Tensor:
        """The posterior of other samples, from votes of the same source. The model learns nothing of them."""
        offsets = _offsets(votes, self.labels)
        other = replace(
            self, votes=standardized(votes, self.spread), offsets=offsets, labels=labels, sites=sites
        )
        both = torch.cat([self.labels, labels]), torch.cat([self.sites, sites])
        other._pattern, other._sizes = pattern_chances(self._counted, *both)[len(self.labels) :], self._sizes
        return other._bayes(other._chances(self._logits(other.votes), slice(None)), self._applied)

    def fit(self) -> "ErrorModel":
        """Alternate between the pattern, the few parameters, and the sites' rates and posteriors."""
        for _ in range(_ITERATIONS):
            self._learn_pattern()
            self._optimize()
            chances = self._update(self.parameters.scaled)
        return self._finished(chances)

    def fit_without_errors(self) -> "ErrorModel":
        """Explain the labels with no errors at all. A model with errors must do clearly better than this."""
        self._learn_pattern()
        self._optimize(errors=False)
        return self._finished(self._update(self.parameters.scaled))

    def fit_to_clusters(self) -> "ErrorModel":
        """Take each cluster of votes for a class, and every other label in it for an error."""
        self.parameters.shared_rate = torch.tensor((self.errors + 0.5) / (len(self.labels) + 1)).logit()
        self._learn_pattern()
        chances = self._update(cluster_logits(self.votes, self.posterior))
        return self._finished(chances)

    def recalibrate(self, *, known_dirty: bool = False) -> "ErrorModel":
        """Under heavy noise, take the votes' sureness from how well they cluster, and not from the labels.

        People err most on hard samples. A temperature that is fitted to their labels takes those errors for
        doubt, and finds too few. Errors with a clear pattern do not blur it, and do not count here.
        With `known_dirty`, other samples have shown the errors, so these need not be judgeable alone.
        """
        share = float(self._scattered[self.trusted].mean())
        weight = min(1, (share - bayes.NOTABLE) / (_HEAVY - bayes.NOTABLE))
        if (known_dirty or self.judgeable) and weight > 0:
            scaled, clustered = self.parameters.scaled, cluster_logits(self.votes, self.posterior)
            self._update(lambda votes: scaled(votes).lerp(clustered(votes), weight))
        return self

    def _finished(self, chances: Tensor) -> "ErrorModel":
        self.blur = blur_of(chances, len(self.labels.unique()))
        return self

    def _learn_pattern(self) -> None:
        """Count errors on the surer half of each class, where overlap cannot pass for a pattern.

        If they turn out to be mostly scattered, as people's are, all samples are counted.
        """
        self._count(self.posterior * self._anchors)
        if self.scattered > self.errors * 2 / 3:
            self._count(self.posterior)

    def _count(self, posterior: Tensor) -> None:
        self._counted, self._pattern = posterior, pattern_chances(posterior, self.labels, self.sites)

    def _optimize(self, *, errors: bool = True) -> None:
        """Fit the temperature, the biases and the shared rate. A site with a rate of its own keeps it."""
        rows, parameters = self.trusted.nonzero()[:, 0], self.parameters
        rows = rows[:: len(rows) * self.votes.shape[1] // _MOST_FITTED + 1]
        chances = self._chances(self._scaled(rows), rows)
        if errors:
            parameters.shared_rate = (
                self._site_rates(chances, rows)[1][self.sites[rows].unique()].median().logit()
            )
        apart, own, *_ = self._site_rates(chances, rows)
        apart, own, tensors = apart[self.sites[rows]], own[self.sites[rows]], list(vars(parameters).values())
        optimizer = eager.LBFGS(tensors, max_iter=12, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            right, wrong = self._likelihoods(self._chances(self._scaled(rows), rows), rows)
            rates = torch.lerp(parameters.shared_rate.sigmoid().expand_as(own), own, apart)
            value = (parameters.penalty(errors) - _log(right.lerp(wrong, rates * errors)).sum()) / len(rates)
            value.backward()
            return value

        for tensor in tensors:
            tensor.requires_grad_()
        optimizer.step(loss)
        self.parameters = _Parameters(*(tensor.detach() for tensor in tensors))

    def _update(self, logits: Callable[[Tensor], Tensor]) -> Tensor:
        """Set the rates and the posterior, and return the chances by the votes alone."""
        chances = self._chances(logits(self.votes), slice(None))
        apart, own, beliefs, self.log_likelihood = self._site_rates(chances, slice(None))
        rates = torch.lerp(self.parameters.shared_rate.sigmoid().expand_as(own), own, apart)
        self._logits, self._applied, self.posterior = logits, rates, self._bayes(chances, rates)
        self.rates = bayes.error_rates(beliefs)
        return chances

    def _bayes(self, chances: Tensor, rates: Tensor) -> Tensor:
        right = self._likelihoods(chances, slice(None))[0]
        return bayes.apply(chances, right[:, None], self._declared, self._pattern, rates[self.sites, None])

    def _site_rates(self, chances: Tensor, rows: Tensor | slice) -> tuple[Tensor, Tensor, Tensor, float]:
        """Each site's chance of a rate of its own, that rate and the belief in each; and the likelihood."""
        right, wrong = self._likelihoods(chances, rows)
        rates = torch.cat([bayes.RATES, self.parameters.shared_rate.sigmoid()[None]])
        logs = torch.zeros(self.site_count, len(rates))
        logs.index_add_(0, self.sites[rows], _log(torch.lerp(right[:, None], wrong[:, None], rates)))
        apart, beliefs, likelihood = bayes.combine_rates(logs[:, :-1], logs[:, -1])
        return apart, beliefs @ bayes.RATES, beliefs, likelihood

    def _likelihoods(self, chances: Tensor, rows: Tensor | slice) -> tuple[Tensor, Tensor]:
        """(samples,) twice: the chance of the declared label if the site did not err, and if it did."""
        wrong, labels = (chances * self._pattern[rows]).sum(1), self.labels[rows]
        return chances.gather(1, labels[:, None])[:, 0] + wrong * _UNUSUAL / self._sizes[labels], wrong

    def _scaled(self, rows: Tensor | slice) -> Tensor:
        return self.parameters.scaled(self.votes[rows])

    def _chances(self, logits: Tensor, rows: Tensor | slice) -> Tensor:
        return (logits + self.offsets[rows]).softmax(1)

    @cached_property
    def _anchors(self) -> Tensor:
        return surer_half(self._known_votes)[:, None]

    @property
    def _known_votes(self) -> Tensor:
        return self.votes + self.offsets.clamp(max=0)

    @cached_property
    def _declared(self) -> Tensor:
        return self.labels[:, None] == torch.arange(self.votes.shape[1])

    @cached_property
    def _sizes(self) -> Tensor:
        return self.labels.bincount(minlength=self.votes.shape[1]) + 1


def fit_errors(
    votes: Tensor,
    labels: Tensor,
    sites: Tensor,
    site_count: int,
    *,
    trusted: Tensor | None = None,
    presume_clean: bool = True,
) -> ErrorModel:
    """`votes` are on a log scale, and minus infinity for a class that their source does not know.

    Votes that were learned from a systematic error expect it, so that "no errors" explains the labels fairly
    well. So three fits start from no errors, few and many, and one with more errors wins only if it is
    clearly likelier. Where the votes form clear clusters, a fourth fit takes each cluster for a class.
    """
    offsets, classes, spread = _offsets(votes, labels), votes.shape[1], spread_of(votes)
    votes = standardized(votes, spread)
    counted = torch.ones_like(labels, dtype=torch.bool) if trusted is None else trusted

    def start(guess: Tensor, log_scale: float, rate: float) -> ErrorModel:
        parameters = _Parameters(torch.tensor(log_scale), torch.zeros(classes), torch.tensor(rate))
        posterior = functional.one_hot(guess, classes).float()
        return ErrorModel(votes, offsets, labels, sites, site_count, counted, parameters, posterior, spread)

    guesses = (votes + offsets.clamp(max=0)).argmax(1)
    many = start(guesses, 1.5, -0.5).fit()
    if not presume_clean:
        return many
    best = start(labels, 0.0, -6.0).fit_without_errors()
    if not best.informed:  # Useless votes would be explained best by "every label is wrong".
        return best
    # If no sample lies between the classes, stray labels are not overlap, so errors are the presumption.
    needed = -bayes.EVIDENCE if (clustered := are_clustered(votes)) else bayes.EVIDENCE
    for bolder in (start(labels, 1.0, -3.0).fit(), many):
        if bolder.merit > best.merit + needed and bolder.right > _LEAST_RIGHT:
            best = bolder
    # Files that were moved to another folder are errors in one class only, which one rate cannot explain.
    explained, strays = cluster_fit(guesses, labels)
    if clustered and explained > best.log_likelihood + needed:
        if strays <= bayes.SHARP:
            return start(guesses, 1.5, 0.0).fit_to_clusters()
        # So many stray labels may be real, as when a table's category only makes an outcome likelier.
        if not best.shows_errors:
            best.blur = max(best.blur, strays)
    return best


def _offsets(votes: Tensor, labels: Tensor) -> Tensor:
    return torch.where(votes.isfinite(), (labels.bincount(minlength=votes.shape[1]) + 1).log(), _UNKNOWN)


def _log(chances: Tensor) -> Tensor:
    return (chances + 1e-20).log()
