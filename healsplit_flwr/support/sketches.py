"""When two sketches are those of copies. A distance is the share of bits in which they differ."""

import numpy as np
import torch
from torch import Tensor

COPY_DISTANCE, RIVALS = 0.04, 20


def bits_of(words: Tensor) -> Tensor:
    return torch.from_numpy(np.unpackbits(words.contiguous().numpy().view(np.uint8), axis=1))


def copy_bar(rival: Tensor, bits: int) -> Tensor:
    """The distance within which a sample has a copy, from that to its `RIVALS`-th neighbor.

    In a class of much the same outlines, a sample is close to many. A copy is far closer to one.
    """
    return (rival / 5).clamp(0.5 / bits, COPY_DISTANCE)
