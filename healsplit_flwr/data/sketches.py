"""A few bits of an image, by which copies can be found across sites."""

import hashlib
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.types import SKETCH_WORDS, Samples, Task

_SIDE = 16
_BITS = 64 * (SKETCH_WORDS - 1)
_FAINTEST = 2 / 255
_LEAST_STRUCTURE = 0.1
"""The part of an image's variance that shows in 4 x 4 blocks. Noise averages out there."""


def sketch_all(samples: Samples, task: Task) -> Tensor:
    return torch.cat(
        [sketches(samples.batch(rows)[0], task) for rows in torch.arange(len(samples)).split(256)]
    )


def sketches(images: Tensor, task: Task) -> Tensor:
    """(samples, `SKETCH_WORDS`): the signs of fixed projections of a thumbnail, and 1 if it shows nothing."""
    mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (task.mean, task.std))
    gray = (images * std + mean).mean(1, keepdim=True)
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
