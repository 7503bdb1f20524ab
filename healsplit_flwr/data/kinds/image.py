"""An image is stored as uint8 pixels (channels, size, size)."""

import hashlib
from collections.abc import Iterable
from functools import cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from healsplit_flwr.data.kinds.base import Kind
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import SKETCH_WORDS, Task

MAX_PIXELS = 64_000_000
"""The most that is read from one file."""
_SIDE = 16
_BITS = 64 * (SKETCH_WORDS - 1)
_FAINTEST = 2 / 255
_LEAST_STRUCTURE = 0.1
"""The part of an image's variance that shows in 4 x 4 blocks. Noise averages out there."""


class Images(Kind):
    noun = "images"

    @property
    def description(self) -> str:
        return f"images of {self.task.channels} x {self.task.size} x {self.task.size}"

    def example(self, count: int) -> Tensor:
        shape = (count, self.task.channels, self.task.size, self.task.size)
        return torch.randint(256, shape, dtype=torch.uint8, generator=generator("export", count))

    def probe(self, count: int) -> Tensor:
        return torch.randn(count, self.task.channels, self.task.size, self.task.size)

    def preparation(self) -> nn.Module:
        return _Normalization(self.task)

    def show(self, stored: np.ndarray) -> Image.Image:
        return Image.fromarray(stored[0] if len(stored) == 1 else stored.transpose(1, 2, 0))

    def sketches(self, batches: Iterable[Tensor]) -> Tensor:
        return torch.cat([_sketches(batch) for batch in batches])


class _Normalization(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(task.mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(task.std).view(-1, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels.float() / 255 - self.mean) / self.std


def _sketches(pixels: Tensor) -> Tensor:
    """The signs of fixed projections of a thumbnail, which survive resizing, and 1 if it shows nothing."""
    gray = pixels.float().mean(1, keepdim=True) / 255
    gray = gray - gray.mean((2, 3), keepdim=True)
    variance, coarse = (
        part.square().mean((1, 2, 3)) for part in (gray, functional.adaptive_avg_pool2d(gray, 4))
    )
    empty = (variance < _FAINTEST**2) | (coarse < _LEAST_STRUCTURE * variance)
    signs = functional.adaptive_avg_pool2d(gray, _SIDE).flatten(1) @ _directions() > 0
    words = torch.from_numpy(np.packbits(signs.numpy(), axis=1).view("<i8"))
    return torch.cat([words, empty[:, None]], 1)


@cache
def _directions() -> Tensor:
    """From a hash, because every site needs the same, whatever its libraries' versions."""
    bits = np.unpackbits(np.frombuffer(hashlib.shake_256(b"sketch").digest(_SIDE**2 * _BITS // 8), np.uint8))
    return torch.from_numpy(bits).view(_SIDE**2, _BITS) * 2.0 - 1
