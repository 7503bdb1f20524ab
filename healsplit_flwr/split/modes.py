"""The ways of training. This file holds what every role must know of each.

A site's part of a mode is in `site/modes.py`, and the main server's in `main_server/receivers.py`.
"""

import copy
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.models import Halves
from healsplit_flwr.models.frozen import Frozen
from healsplit_flwr.types import Record, Samples, Task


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


class Sums(Deposits):
    """The client half is frozen, and a site sends only noised sums. From them the last layer is solved."""

    name = "SUMS"

    @torch.no_grad()
    def summands(self, smashed: Samples) -> Record:
        """All of these samples, as the last layer takes them."""
        if not len(smashed):
            return Record(torch.zeros(0, *self.halves.cut_shape), torch.zeros(0, dtype=torch.int64))
        features, labels = smashed.batch(torch.arange(len(smashed)))
        *earlier, _ = (layer for layer in self.halves.server.modules() if not list(layer.children()))
        return Record(copy.deepcopy(nn.Sequential(*earlier)).eval()(features), labels)

    @property
    def last_layer(self) -> nn.Module:
        return [*self.halves.server.modules()][-1]


MODES: dict[str, type[Mode]] = {mode.name: mode for mode in (Mode, Deposits, Sums)}


def mode_of(halves: Halves, *, sums: bool = False) -> Mode:
    return Sums(halves) if sums else Deposits(halves) if halves.frozen else Mode(halves)
