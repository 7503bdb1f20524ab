"""What each client's round amounts to, once its corrupt samples are set aside."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from healsplit_flwr.defense.detection.corruption import POOL, Screen
from healsplit_flwr.defense.mending import Mending
from healsplit_flwr.support.compute import in_parallel
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Record

_NOTABLE = 0.02
"""Every site has a few odd samples. From this share on, corrupt ones are looked for one by one."""
_FEWEST_CORRUPT = 3


@dataclass(frozen=True)
class Intake:
    sent: Record
    mending: Mending
    shuffled: Tensor
    """The record's rows, in an order that no client can predict."""
    corrupt: Tensor
    """A mask of what this round's screen found."""

    @classmethod
    def of(cls, name: str, sent: Record, mending: Mending | None, *, seed: int) -> "Intake":
        shuffled = torch.randperm(len(sent), generator=generator(seed, name))
        return cls(
            sent, mending or Mending.none(sent.labels), shuffled, torch.zeros(len(sent), dtype=torch.bool)
        )

    @property
    def record(self) -> Record:
        """Every sample, under the label that it was trained with."""
        return Record(self.sent.smashed, self.mending.labels)

    @property
    def sound(self) -> Tensor:
        return self.mending.kept & ~self.corrupt

    @property
    def sound_rows(self) -> Tensor:
        return self.shuffled[self.sound[self.shuffled]]

    @property
    def tainted(self) -> bool:
        """Whether its replica trained on enough corrupt samples to need a replay."""
        return _is_notable(self.corrupt & self.mending.kept)


def sift(
    intakes: Mapping[str, Intake], *, probe_size: int, seed: int
) -> tuple[dict[str, Intake], Screen | None]:
    """Fit the round's screen, and mark the corrupt samples of each client whose probe shows some."""
    quota = max(1, POOL // len(intakes))
    pools = [intake.sent.smashed[intake.shuffled[:quota]] for intake in intakes.values()]
    screen = Screen.fit(pools, seed=seed)

    def marked(intake: Intake) -> Intake:
        if not screen or not _is_notable(screen.corrupt(intake.sent.smashed[intake.shuffled[:probe_size]])):
            return intake
        return replace(
            intake, corrupt=torch.cat([screen.corrupt(block) for block in intake.sent.smashed.split(POOL)])
        )

    return dict(zip(intakes, in_parallel(marked, intakes.values()), strict=True)), screen


def _is_notable(corrupt: Tensor) -> bool:
    return int(corrupt.sum()) >= max(_FEWEST_CORRUPT, _NOTABLE * len(corrupt))
