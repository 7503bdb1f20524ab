"""Random changes to training images, by torchvision's transforms."""

import inspect
from collections.abc import Callable

import torch
from torch import Tensor

from healsplit_flwr.config import TrainingSettings
from healsplit_flwr.errors import HealSplitError, unknown_name
from healsplit_flwr.support.plugins import construct
from healsplit_flwr.support.seeds import seeded
from healsplit_flwr.types import Samples, Task

Transform = Callable[[Tensor], Tensor]


def augmented(samples: Samples, settings: TrainingSettings, task: Task, *, seed: int) -> Samples:
    transform = build_transform(settings, task)
    return _Augmented(samples, transform, task, seed) if transform else samples


def build_transform(settings: TrainingSettings, task: Task) -> Transform | None:
    """It takes one image with values from 0 to 1."""
    for name in settings.augment_options.keys() - set(settings.augment):
        raise HealSplitError(f"augment-options has options for {name}, which augment does not name.")
    if not settings.augment:
        return None
    if task.kind != "image":
        raise HealSplitError("augment is for images. Your own Dataset may transform its samples itself.")
    from torchvision.transforms import v2  # Takes seconds to import.

    kinds = {
        n: kind for n, kind in vars(v2).items() if isinstance(kind, type) and issubclass(kind, v2.Transform)
    }
    steps = []
    for name in settings.augment:
        if name not in kinds:
            raise unknown_name("transform", name, kinds)
        size = {"size": task.size} if "size" in inspect.signature(kinds[name]).parameters else {}
        if not isinstance(options := settings.augment_options.get(name, {}), dict):
            raise HealSplitError(f"Name an option of {name}, as in augment-options.RandomCrop.padding.")
        steps.append(construct(kinds[name], size | options, name=name))
        _try(name, steps[-1], task)
    return v2.Compose(steps)


def _try(name: str, transform: Transform, task: Task) -> None:
    shape = (task.channels, task.size, task.size)
    try:
        with seeded("augmentation"):
            result = transform(torch.rand(shape))
    except Exception as error:  # Each transform has its own objections.
        raise HealSplitError(f"The transform {name} fails on one image of shape {shape}: {error}") from error
    if not isinstance(result, Tensor) or result.shape != shape or result.dtype != torch.float32:
        raise HealSplitError(f"The transform {name} must leave an image a float tensor of shape {shape}.")


class _Augmented:
    def __init__(self, samples: Samples, transform: Transform, task: Task, seed: int) -> None:
        self._samples, self._transform, self._seed, self._batches = samples, transform, seed, 0
        self._mean, self._std = (torch.tensor(values).view(-1, 1, 1) for values in (task.mean, task.std))

    def __len__(self) -> int:
        return len(self._samples)

    def batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        images, labels = self._samples.batch(rows)
        self._batches += 1
        with seeded(self._seed, "augmentation", self._batches):
            changed = torch.stack([self._transform(image) for image in images * self._std + self._mean])
        return (changed - self._mean) / self._std, labels
