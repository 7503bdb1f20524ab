"""What each client's round amounts to, once its corrupt samples are set aside."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import getitem
from typing import cast

import torch
from torch import Tensor

from healsplit_flwr.defense.repair import Repairs
from healsplit_flwr.defense.screening.corruption import POOL, Screen
from healsplit_flwr.support.holding import map_at, rows_of
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Record

_NOTABLE = 0.02
"""Every site has a few odd samples. From this share on, corrupt ones are looked for one by one."""
_FEWEST_CORRUPT = 3
_LOUDER, _MANY = 1.5, 0.1
"""Real but unusual samples fail the screen too. Noise shows by its larger spread, or else by its amount."""


@dataclass(frozen=True)
class Submission:
    sent: Record
    repairs: Repairs
    shuffled: Tensor
    """The record's rows, in an order that no client can predict."""
    corrupt: Tensor
    """A mask of what this round's screen found."""

    @classmethod
    def of(cls, name: str, sent: Record, repairs: Repairs | None, *, seed: int) -> "Submission":
        shuffled = torch.randperm(len(sent), generator=generator(seed, name))
        return cls(
            sent, repairs or Repairs.none(sent.labels), shuffled, torch.zeros(len(sent), dtype=torch.bool)
        )

    @property
    def record(self) -> Record:
        """Every sample, under the label that it was trained with."""
        return Record(self.sent.smashed, self.repairs.labels)

    @property
    def sound(self) -> Tensor:
        return self.repairs.kept & ~self.corrupt

    @property
    def sound_rows(self) -> Tensor:
        return self.shuffled[self.sound[self.shuffled]]

    @property
    def tainted(self) -> bool:
        """Whether its replica trained on enough corrupt samples to need a replay."""
        return _is_notable(self.corrupt & self.repairs.kept)


def part_of(record: Record, rows: Tensor) -> Record:
    """`record.take(rows)`, for work that is done at the record's holder."""
    return Record(rows_of(record.smashed, rows), record.labels[rows])


def screen_round(
    submissions: Mapping[str, Submission], *, probe_size: int, seed: int
) -> tuple[dict[str, Submission], Screen | None]:
    """Fit the round's screen, and mark the corrupt samples of each client whose probe shows some."""
    quota = max(1, POOL // len(submissions))
    held = [submission.sent.smashed for submission in submissions.values()]
    rows = [submission.shuffled[:quota] for submission in submissions.values()]
    pools = cast(list[Tensor], map_at(held, getitem, held, rows))
    screen = Screen.fit(pools, seed=seed)
    mark = partial(marked, screen=screen, probe_size=probe_size)
    return dict(zip(submissions, map_at(held, mark, submissions.values(), threads=True), strict=True)), screen


def marked(
    submission: Submission, screen: Screen | None, probe_size: int, *, noisy: bool = False
) -> Submission:
    """A client that is known to be `noisy` needs no probe."""
    smashed = submission.sent.smashed
    if not screen or not (noisy or _shows_noise(screen, smashed[submission.shuffled[:probe_size]])):
        return submission
    return replace(submission, corrupt=torch.cat([screen.corrupt(block) for block in smashed.split(POOL)]))


def _shows_noise(screen: Screen, probe: Tensor) -> bool:
    failing, spreads = screen.corrupt(probe), probe.flatten(1).std(1, correction=0)
    if failing.float().mean() < _MANY:
        failing &= spreads > _LOUDER * spreads.median()
    return _is_notable(failing)


def _is_notable(corrupt: Tensor) -> bool:
    return int(corrupt.sum()) >= max(_FEWEST_CORRUPT, _NOTABLE * len(corrupt))
