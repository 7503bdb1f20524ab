"""The teachers and the student."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

CLIENT_SLOTS = 32
"""Clients share the outputs of the client head, so that its size does not follow the federation's."""
_WIDTH = 64
_SMALLEST_GRID = 4
_LARGEST_GRID = 16


class Logits(NamedTuple):
    poison: Tensor
    """(samples, 2): clean or poisoned, given the declared label."""
    client: Tensor
    label: Tensor


class ThreeHeads(nn.Module):
    def __init__(self, body: nn.Module, classes: int) -> None:
        super().__init__()
        self.body = body
        self.oddity, self.client = nn.Linear(_WIDTH, 1), nn.Linear(_WIDTH, CLIENT_SLOTS)
        self.label = nn.Linear(_WIDTH, classes)
        self.doubt = nn.Parameter(torch.tensor(1.0))

    def forward(self, inputs: Tensor, declared: Tensor) -> Logits:
        hidden = self.body(inputs)
        label = self.label(hidden)
        # A flipped label leaves the smashed data clean, so the poison head must also see how well it fits.
        fit = label.detach().log_softmax(1).gather(1, declared[:, None])
        poison = self.oddity(hidden) - self.doubt * fit
        return Logits(torch.cat([torch.zeros_like(poison), poison], 1), self.client(hidden), label)


def small_network(shape: tuple[int, ...], classes: int) -> ThreeHeads:
    """The vanilla teacher or the student: four layers, of which two convolve if the cut is an image."""
    if len(shape) != 3 or min(shape[1:]) < _SMALLEST_GRID:
        front: list[nn.Module] = [nn.Flatten(), *_dense(math.prod(shape), 128), *_dense(128, 128)]
        return ThreeHeads(nn.Sequential(*front, *_dense(128, _WIDTH)), classes)
    stride = math.ceil(max(shape[1:]) / _LARGEST_GRID) * 2
    front = [
        nn.Conv2d(shape[0], 16, stride + 1, stride, padding=stride // 2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, 2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
    ]
    width = nn.Sequential(*front)(torch.zeros(1, *shape)).shape[1]
    return ThreeHeads(nn.Sequential(*front, *_dense(width, _WIDTH)), classes)


def debiasing_network(trunk_width: int, classes: int) -> ThreeHeads:
    """The AD teacher's own part: a shared layer and three heads on the server half's trunk."""
    return ThreeHeads(nn.Sequential(*_dense(trunk_width, _WIDTH)), classes)


def _dense(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs), nn.ReLU()]
