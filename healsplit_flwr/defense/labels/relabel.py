"""Learning how each client's labels go wrong. A table is (true class, declared label)."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_MEMORY = 0.6
FLOOR = 0.12
"""Votes err too, so a smaller share of wrong labels is not told from none. It rises as they blur."""
_HARD_CLASS = 0.28
"""Votes err this much more on a hard class, so an error under one label alone must exceed that too."""
_FEWEST = 8
FEW_CLASSES = 4
_MOSTLY_WRONG = 0.3
_PLAUSIBLE = 0.3
_SHARP, _BLURRED = 0.94, 0.85
_INFORMATIVE = 0.2
_DOUBT = 1e-3
"""No class is impossible for the model, so a label that can only mean one class is never lost."""


class LabelErrors:
    """Counts of (voted class, declared label) for each client, and the tables that follow from them."""

    def __init__(self) -> None:
        self.counts: dict[str, Tensor] = {}
        self.tables: dict[str, Tensor] = {}
        """P(true | declared), for the clients whose labels need it."""
        self._hits = torch.zeros(2, 2)
        """Of the surest and the second quarter of the votes: how many met their usual label, of how many."""

    def update(
        self,
        votes: Mapping[str, Tensor],
        declared: Mapping[str, Tensor],
        *,
        trusted: Collection[str],
        rooted: bool = False,
    ) -> None:
        """Add a round's votes (samples, classes).

        The `trusted` clients show how common each class is and, unless a root does, what it is called.
        """
        # Rare is not wrong: a label that nobody can vouch for has no votes, and is not counted.
        counted = {name: rows for name, part in votes.items() if (rows := part.any(0)[declared[name]]).any()}
        if not counted:
            return
        votes, declared = (
            {name: part[name][rows] for name, rows in counted.items()} for part in (votes, declared)
        )
        votes = {name: _plausible(part) for name, part in votes.items()}
        usual = [name for name in votes if name in trusted] or list(votes)
        pooled = torch.cat([votes[name] for name in usual])
        meant = torch.cat([self.usual_meaning(name, declared[name]) for name in usual])
        bars = _bars(pooled, meant)
        astray = _astray(_counts(pooled, meant, bars[1])) & (bool(trusted) and not rooted)
        self._hits *= _MEMORY
        for name, part in votes.items():
            surest, sure = (_counts(part, declared[name], bar) for bar in bars)
            as_declared = (declared[name].bincount(minlength=len(sure)) / 2).diag()
            remembered = _MEMORY * self.counts.get(name, torch.zeros(()))
            counts = self.counts[name] = torch.where(astray[:, None], as_declared, sure) + remembered
            if name in usual:
                for row, found in enumerate((surest, sure - surest)):
                    self._hits[row] += torch.stack(
                        [found.gather(1, counts.argmax(1, keepdim=True)).sum(), found.sum()]
                    )
        floor = self._floor() if trusted else FLOOR  # With nobody to learn from, weak votes beat none.
        for name in votes:
            table = None if floor is None else estimate(self.counts[name], floor)
            if table is None:
                self.tables.pop(name, None)
            else:
                self.tables[name] = table

    def usual_meaning(self, name: str, labels: Tensor) -> Tensor:
        """The class mix of a client with mostly wrong labels is false, and is read through its table.

        Other tables are left out: the mix would drift with the votes, and the votes with the mix.
        """
        if (table := self.tables.get(name)) is None:
            return labels
        sure = table.amax(0) > 3 * table.diagonal()
        if table.diagonal()[labels].mean() > _MOSTLY_WRONG:
            return labels
        return torch.where(sure[labels], table.argmax(0)[labels], labels)

    @property
    def sharpness(self) -> float:
        """How often the second quarter of the votes meets its label, against the surest quarter.

        Wrong labels are as common in both, and leave it at 1. Wrong votes grow with doubt, and lower it.
        """
        surest, second = (self._hits[:, 0] / self._hits[:, 1].clamp_min(1)).tolist()
        tied = self._hits[1, 1] < self._hits[0, 1] / 10  # So many votes are unanimous that few come second.
        return 0.0 if not surest else 1.0 if tied else second / surest

    def _floor(self) -> float | None:
        """None where the votes are too blurred to tell a wrong label from a hard sample."""
        return FLOOR + 3 * max(0, _SHARP - self.sharpness) if self.sharpness >= _BLURRED else None

    def state_dict(self) -> dict[str, Any]:
        return {
            "counts": dict(self.counts),
            "tables": dict(self.tables),
            "hits": self._hits.clone(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.counts = dict(state["counts"])
        self.tables = dict(state["tables"])
        self._hits = state["hits"].clone()


def estimate(counts: Tensor, floor: float = FLOOR) -> Tensor | None:
    """P(true | declared) from one client's counts, or None if its labels are right or say nothing.

    An error is believed if it shows under most of the client's labels, or is large under one.
    """
    sizes, mix, others = counts.sum(0), counts.sum(1), ~torch.eye(len(counts), dtype=torch.bool)
    held = sizes >= _FEWEST
    if not held.any() or not _is_informative(counts):
        return None
    floor *= max(1, 2.5 / (len(counts) - 1))  # Among few classes, the votes' errors fall on few labels.
    wrong = counts * others / sizes.clamp_min(1e-9)
    worst, culprit = wrong.max(0)
    # How a wrong label would spread over the other classes, if it fell at random.
    scatter = functional.normalize((mix[:, None] + 1) * others, p=1, dim=0)
    left = (1 - scatter.gather(0, culprit[None])[0]).clamp_min(1e-9)
    # Under each label, the rate of random errors that explains all but the most frequent one.
    even = ((wrong.sum(0) - worst) / left).minimum(wrong.sum(0))
    alone = floor + _HARD_CLASS
    usual = _typical(even, held, floor)
    even = torch.where(_exceeds(even, usual + alone * (1 - usual), sizes) & held, even, usual)
    excess = wrong - even * scatter
    single = functional.one_hot(culprit, len(counts)).T.bool() & _exceeds(
        wrong, even * scatter + FLOOR / 2, sizes
    )
    systematic = _typical(excess.amax(0) * single.any(0), held, floor) > 0
    believed = (_exceeds(excess, alone, sizes) & held) | (single & systematic)
    if len(counts) < FEW_CLASSES:
        # A common class's wrong votes then swamp a rare label. So that class must be hit as hard.
        believed &= systematic | _exceeds(counts / mix.clamp_min(1e-9)[:, None], alone, mix[:, None])
    errors = even * scatter + excess * believed
    if not errors.any():
        return None
    return functional.normalize(errors + (1 - errors.sum(0)).clamp_min(0).diag(), p=1, dim=0)


def _is_informative(counts: Tensor) -> bool:
    """Whether a label tells classes apart, so that a guess from it would beat a blind one."""
    rows = functional.normalize(counts[counts.sum(1) >= _FEWEST], p=1)
    return len(rows) > 1 and bool(rows.amax(0).sum() - 1 > _INFORMATIVE * (len(rows) - 1))


def _typical(rates: Tensor, held: Tensor, floor: float) -> Tensor:
    """The rate that most of a client's labels reach, or 0 under the floor. Hard classes are few."""
    rate = rates[held].quantile(0.35 if len(held) >= FEW_CLASSES else 0)
    return rate * (rate >= floor) * (held.sum() >= min(FEW_CLASSES, len(held)))


def corrected_targets(logits: Tensor, table: Tensor, labels: Tensor) -> Tensor:
    """What to train on, by the model and by the client's table: (samples, classes).

    A row is the posterior of the true class, without the part in which the label is wrong at random. Such a
    label says nothing, so the sample weighs less instead of teaching the model its own guess.
    """
    priors, declared = table[:, labels].T, functional.one_hot(labels, len(table)).bool()
    leads = (priors >= FLOOR) & ~declared
    # A model that has learned a systematic error expects it, and would confirm it as often as not. Squaring
    # its odds breaks that tie. Under other labels it would only entrench the model's own mistakes.
    chances = ((1 + leads.any(1, keepdim=True)) * logits).softmax(1).nan_to_num(0) + _DOUBT
    return functional.normalize(chances * priors, p=1) * (leads | declared)


def _exceeds(rates: Tensor, bar: Tensor | float, sizes: Tensor) -> Tensor:
    """Whether rates that were counted on `sizes` samples lie above `bar` by more than luck."""
    return (rates - bar) * sizes > 1 + (bar * (1 - bar) * sizes).clamp_min(0).sqrt()


def _plausible(votes: Tensor) -> Tensor:
    """Each sample's votes as shares, with 0 for a class that is far behind its best."""
    return functional.normalize(votes.double(), p=1) * (votes > _PLAUSIBLE * votes.amax(1, keepdim=True))


def _counts(votes: Tensor, labels: Tensor, bar: Tensor) -> Tensor:
    return ((votes >= bar) & (votes > 0)).float().T @ functional.one_hot(labels, votes.shape[1]).float()


def _astray(counts: Tensor) -> Tensor:
    """The classes whose votes fall mostly on another label, as under an untrained model.

    Believing them would rename a class, and the renamed samples would then vote for their new name.
    """
    return counts.amax(1) > counts.diagonal()


def _bars(votes: Tensor, labels: Tensor) -> Tensor:
    """(2, classes): the vote that a quarter, and a half, as many samples reach as have each class's label.

    Each class thus keeps its part of the count, even a hard one that seldom comes first in a vote.
    """
    places = torch.tensor([[0.25], [0.5]]) * labels.bincount(minlength=votes.shape[1])
    return votes.sort(0, descending=True).values.gather(0, places.long())
