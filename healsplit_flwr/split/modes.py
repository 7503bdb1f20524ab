"""The ways of training. This file holds what every role must know of each.

A site's part of a mode is in `site/modes.py`, and the main server's in `main_server/receivers.py`.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.models import Halves
from healsplit_flwr.models.frozen import Frozen
from healsplit_flwr.types import Samples, Task


@dataclass(frozen=True)
class Mode:
    """Streaming: in every round a site sends its batches, and gets their gradients back."""

    halves: Halves

    name: ClassVar[str] = "STREAMING"
    trains_client: ClassVar[bool] = True
    """Whether gradients return to the sites, and their halves' weights are sent and averaged."""
    held: ClassVar[bool] = False
    """Whether each sample is sent once, and the main server keeps it from round to round."""

    @property
    def digest(self) -> str:
        """Names the weights that never travel, so that hosts can tell that they have the same."""
        return ""

    @property
    def front(self) -> nn.Module:
        """The layers before the cut that train."""
        return self.halves.client

    def inputs(self, samples: Samples, device: str, *, progress: bool = False) -> Samples:
        """The samples as `front` takes them."""
        return samples

    def probe(self, task: Task, count: int) -> Tensor:
        """Made-up inputs for `front`, from torch's global random stream."""
        return kind_of(task).probe(count)


class Deposits(Mode):
    """The client half is frozen. A site deposits its output once, and the main server trains on that."""

    name, trains_client, held = "DEPOSITS", False, True

    @property
    def digest(self) -> str:
        return self._encoder.digest

    @property
    def front(self) -> nn.Module:
        return nn.Identity()

    def inputs(self, samples: Samples, device: str, *, progress: bool = False) -> Samples:
        return self._encoder.encode(samples, device, progress=progress)

    def probe(self, task: Task, count: int) -> Tensor:
        return torch.randn(count, *self.halves.cut_shape)

    @property
    def _encoder(self) -> Frozen:
        assert self.halves.frozen
        return self.halves.frozen


MODES: dict[str, type[Mode]] = {Mode.name: Mode, Deposits.name: Deposits}


def mode_of(halves: Halves) -> Mode:
    return Deposits(halves) if halves.frozen else Mode(halves)
