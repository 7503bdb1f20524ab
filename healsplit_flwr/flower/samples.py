"""A user's tensors or torch data set, as `types.Samples`."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset, TensorDataset, default_collate

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.types import Task

Data = Dataset[Any] | tuple[Tensor, Tensor]
_CONTRACT = "Pass a tuple of tensors (images, labels), or a torch Dataset of (image, label) with a length."


class OwnSamples:
    def __init__(self, data: Data, task: Task) -> None:
        self._shape, self._classes = (task.channels, task.size, task.size), len(task.classes)
        self._data: Any = data
        try:
            if isinstance(data, tuple):
                self._data = TensorDataset(*map(torch.as_tensor, data))
            if not len(self._data):
                raise HealSplitError("The data holds no samples.")
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            raise HealSplitError(f"Cannot read the data: {error}. {_CONTRACT}") from error
        self.batch(torch.arange(1))  # A mistake shows here, and not in the middle of a round.

    def __len__(self) -> int:
        return len(self._data)

    def batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        try:
            images, labels = map(torch.as_tensor, default_collate([self._data[row] for row in rows.tolist()]))
        except (RuntimeError, TypeError, ValueError) as error:
            raise HealSplitError(f"Cannot read the data: {error}. {_CONTRACT}") from error
        if images.shape[1:] != self._shape:
            raise HealSplitError(
                f"An image has the shape {tuple(images.shape[1:])}, but input_shape is {self._shape}."
            )
        if (
            labels.ndim != 1
            or labels.is_floating_point()
            or labels.min() < 0
            or labels.max() >= self._classes
        ):
            raise HealSplitError(f"Each label must be one integer from 0 to {self._classes - 1}.")
        return images.to("cpu", torch.float32), labels.to("cpu", torch.int64)
