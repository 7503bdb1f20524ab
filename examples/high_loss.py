"""A detector and a healer of your own.

healsplit run --attack lp --set defense.detector=examples/high_loss.py:HighLoss \
    --set defense.healer=examples/high_loss.py:Predicted --set defense.variant=paper
"""

import statistics
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from healsplit_flwr.defense import Detector, Healer
from healsplit_flwr.types import Record


class HighLoss(Detector):
    """Suspects a client whose running loss is `factor` times the median, and flags its worst samples."""

    def __init__(self, factor: float = 1.5) -> None:
        self.factor = factor
        self.running: dict[str, float] = {}

    @torch.no_grad()
    def detect(self, records: Mapping[str, Record], server_half: nn.Module) -> dict[str, Tensor]:
        losses = {
            name: nn.functional.cross_entropy(server_half(record.smashed), record.labels, reduction="none")
            for name, record in records.items()
        }
        for name, values in losses.items():
            self.running[name] = (self.running.get(name, 0.0) + float(values.mean())) / 2
        bar = self.factor * statistics.median(self.running[name] for name in records)
        return {name: values > bar for name, values in losses.items() if self.running[name] > bar}


class Predicted(Healer):
    """Keeps the flagged samples, under the labels that the model gives them."""

    @torch.no_grad()
    def heal(self, flagged: Record, trusted: Record, server_half: nn.Module) -> Record:
        return Record(flagged.smashed, server_half(flagged.smashed).argmax(1))
