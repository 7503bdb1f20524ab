"""A defense of your own, written as for any Flower app.

healsplit run --strategy examples/clipped_mean.py:ClippedMean --set strategy-options.factor=1.5
"""

from collections.abc import Iterable

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg


class ClippedMean(FedAvg):
    """Shrinks every update to at most `factor` median lengths, then averages."""

    def __init__(self, factor: float = 1.0) -> None:
        super().__init__()
        self.factor = factor
        self.start_arrays = ArrayRecord()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self.start_arrays = arrays
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        start = {name: array.numpy() for name, array in self.start_arrays.items()}
        models = [reply.content.array_records["arrays"] for reply in replies]
        updates = [{name: model[name].numpy() - start[name] for name in start} for model in models]
        lengths = np.array([np.sqrt(sum((part**2).sum() for part in update.values())) for update in updates])
        scales = np.minimum(1, self.factor * np.median(lengths) / np.maximum(lengths, 1e-12))
        result = ArrayRecord()
        for name, value in start.items():
            clipped = [scale * update[name] for scale, update in zip(scales, updates, strict=True)]
            result[name] = Array(np.asarray(value + np.mean(clipped, axis=0)))
        return result, None
