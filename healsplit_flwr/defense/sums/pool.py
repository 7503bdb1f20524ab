"""The noised sums of one exchange, with each site's weight."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Answer:
    values: dict[str, Tensor]
    noises: dict[str, float]
    """The deviation of each statistic's values."""


@dataclass(frozen=True)
class Pool:
    rows: Tensor
    """Their sites' places."""
    answers: list[Answer]
    weights: Tensor
    class_counts: Tensor
    """(sites, classes)"""
    count_noises: Tensor

    def __contains__(self, name: str) -> bool:
        return any(name in answer.values for answer in self.answers)

    @property
    def sizes(self) -> Tensor:
        """A site counts as no smaller than its noise could make an empty one look."""
        least = self.count_noises * self.class_counts.shape[1] ** 0.5
        return self.class_counts.sum(1).maximum(least).clamp_min(1)

    @property
    def size(self) -> float:
        return float(self.weights @ self.sizes)

    @property
    def counts(self) -> Tensor:
        """(classes,): likewise."""
        least = max(1.0, float((self.weights * self.count_noises).norm()))
        return (self.weights @ self.class_counts).clamp_min(least)

    @property
    def skews(self) -> Tensor:
        """(sites,): the squared distance of each one's mix of classes from the usual mix, beyond chance."""
        mixes = self.class_counts / self.sizes[:, None]
        noise = mixes.shape[1] * (self.count_noises / self.sizes).square() + 1 / self.sizes
        return ((mixes - mixes.median(0).values).square().sum(1) - noise).clamp_min(0)

    def parts(self, name: str) -> tuple[Tensor, Tensor, Tensor]:
        """The rows of the sites that sent this statistic, and their weighted values and deviations."""
        sent = torch.tensor([name in answer.values for answer in self.answers])
        values, noises = self.only(sent).stacked(name)
        weights = self.weights[sent]
        return self.rows[sent], torch.einsum("s,s...->s...", weights, values), weights * noises

    def stacked(self, name: str) -> tuple[Tensor, Tensor]:
        values = torch.stack([answer.values[name] for answer in self.answers])
        return values, torch.tensor([answer.noises[name] for answer in self.answers])

    def total(self, name: str) -> Tensor:
        return self.parts(name)[1].sum(0)

    def mean(self, name: str) -> Tensor:
        return self.total(name) / self.size

    def noise(self, name: str) -> float:
        """The deviation of each value of the total."""
        return float(self.parts(name)[2].norm())

    def only(self, mask: Tensor) -> "Pool":
        answers = [answer for answer, kept in zip(self.answers, mask.tolist(), strict=True) if kept]
        return Pool(
            self.rows[mask], answers, self.weights[mask], self.class_counts[mask], self.count_noises[mask]
        )
