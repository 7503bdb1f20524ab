"""From the clients' features to an opinion on each of their samples."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.defense.graph.tas import FEWEST_WITNESSES
from healsplit_flwr.defense.labels.heads import Heads, centered
from healsplit_flwr.defense.labels.posterior import Labeling, posterior
from healsplit_flwr.support.seeds import generator

_FOLDS = 10
_MOST_WEIGHT = 3
_FEWEST_HELD = 2
_FEWEST_EXAMPLES = 5


@dataclass(frozen=True)
class SiteSamples:
    """All samples of one client."""

    features: Tensor
    labels: Tensor
    corrupt: Tensor
    """For each sample, from 0 to 1."""
    start: Tensor
    """The labels as they are believed to be meant."""
    teaches: Tensor | bool = True
    """Of all its samples, or of each."""
    earlier: Tensor | None = None
    """(samples, classes): the votes of past rounds, as shares. Zeros where there were none."""


class Auditor:
    def __init__(self, sites: Mapping[str, SiteSamples], classes: int, *, seed: int) -> None:
        parts = list(sites.values())
        self._names, self._classes, self.seed = list(sites), classes, seed
        self._sizes = [len(part.labels) for part in parts]
        self.labels, self.start, self._corrupt = (
            torch.cat([getattr(part, name) for part in parts]) for name in ("labels", "start", "corrupt")
        )
        self._owners = torch.arange(len(parts)).repeat_interleave(torch.tensor(self._sizes))
        self._sound = self._corrupt < 0.5
        self.raw = torch.cat([part.features for part in parts])
        # However many samples a client sends, it teaches no more than a few usual ones.
        most, rng = _MOST_WEIGHT * statistics.median(self._sizes), generator(seed, "teachers")
        chosen = [(torch.randperm(len(part.labels), generator=rng) < most) & part.teaches for part in parts]
        self.teaching = self._sound & torch.cat(chosen)
        self._features = centered(self.raw, self.teaching)
        votes = [torch.zeros(len(p.labels), classes) if p.earlier is None else p.earlier for p in parts]
        self._earlier = (torch.cat(votes) + 0.05).log()

    def by_peers(self) -> dict[str, Tensor]:
        """P(true class) of each sample, on the other clients' word. A label that few of them hold stays."""
        return self.by_site(self._across_sites()[0])

    def by_everybody(self) -> Tensor:
        """What the other clients cannot judge is judged by all other samples, the client's own too."""
        if len(self._names) < FEWEST_WITNESSES:
            return self._across_samples()
        found, judged = self._across_sites()
        return found if judged.all() else torch.where(judged[:, None], found, self._across_samples())

    def by_site(self, values: Tensor) -> dict[str, Tensor]:
        return dict(zip(self._names, values.split(self._sizes), strict=True))

    def _across_sites(self) -> tuple[Tensor, Tensor]:
        folds = self._owners % _FOLDS
        held = self._count(self._owners, len(self._names))
        holders, teachers = (
            torch.zeros(_FOLDS, mask.shape[1]).index_add_(0, torch.arange(len(held)) % _FOLDS, mask.float())
            for mask in (held >= _FEWEST_HELD, held.any(1, keepdim=True))
        )
        needed = (teachers.sum() - teachers).clamp(1, FEWEST_WITNESSES)
        known = (holders.sum(0) - holders >= needed)[folds] & self._has_examples(folds)
        return self._posterior(folds, known), known.gather(1, self.labels[:, None])[:, 0]

    def _across_samples(self) -> Tensor:
        folds = torch.arange(len(self.labels)) % _FOLDS
        return self._posterior(folds, self._has_examples(folds))

    def _has_examples(self, folds: Tensor) -> Tensor:
        counts = self._count(folds, _FOLDS)
        return (counts.sum(0) - counts >= _FEWEST_EXAMPLES)[folds]

    def _count(self, groups: Tensor, size: int) -> Tensor:
        """(groups, classes): the samples that teach."""
        taught = functional.one_hot(self.start, self._classes) * self.teaching[:, None]
        return torch.zeros(size, self._classes, dtype=torch.int64).index_add_(0, groups, taught)

    def _posterior(self, folds: Tensor, known: Tensor) -> Tensor:
        sites = torch.arange(len(self.labels)).split(self._sizes)
        heads = Heads(self._features, folds, self.teaching)
        labeling = Labeling(self.labels, sites, known, self._sound, self.teaching)
        return posterior(heads, labeling, self.start, self._earlier)
