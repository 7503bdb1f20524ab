"""One pass of all of a client's samples through its half, with no training."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from healsplit_flwr.models.frozen import content_key
from healsplit_flwr.types import Hooks, Record, Samples


@dataclass(frozen=True)
class Passed:
    """As `types.Keyed`."""

    record: Record
    keys: Tensor

    @property
    def labels(self) -> Tensor:
        return self.record.labels

    def __len__(self) -> int:
        return len(self.keys)

    def batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.record.smashed[rows], self.labels[rows]


def pass_all(half: nn.Module, data: Samples, hooks: Hooks, batch_size: int, *, drawn: bool) -> Passed:
    """Unless the rows are `drawn` by the hooks, each sample comes once and in order."""
    parts, everything = [], torch.arange(len(data))
    for rows in (hooks.draw(everything) if drawn else everything).split(batch_size):
        images, labels = hooks.inputs(*data.batch(rows), rows)
        smashed, labels = hooks.smashed(half(images.detach()), labels)
        parts.append(Record(smashed.detach(), labels))
    record = Record.joined(parts)
    return Passed(record, torch.tensor([content_key(sample) for sample in record.smashed]))
