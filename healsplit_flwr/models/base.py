"""What a built-in model provides, and the layers that the models share."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from torch import nn

from healsplit_flwr.types import Task

Pair = tuple[nn.Module, nn.Module]
FROZEN = "healsplit_frozen"
"""True on a layer that its author put in eval mode inside a training half. It stays so."""


@dataclass(frozen=True)
class Halves:
    """`client` maps images to smashed data (samples, *cut_shape); `server` maps that to logits."""

    client: nn.Module
    server: nn.Module
    cut_shape: tuple[int, ...]

    @property
    def sample_bytes(self) -> int:
        """The size of one sample's smashed data in float32."""
        return 4 * math.prod(self.cut_shape)


@dataclass(frozen=True)
class Architecture:
    summary: str
    cuts: tuple[str, ...]
    """The stages after which the model can be cut. The first is the default."""
    build: Callable[[Task, str, int], Pair]
    """Takes the task, one of `cuts` and the bottleneck's channels (0 for none)."""


def cut_after(stages: Mapping[str, nn.Module], cut: str, *, width: int, bottleneck: int) -> Pair:
    """Divide `stages` after `cut`, whose `width` channels are narrowed for the trip and widened again."""
    layers = list(stages.items())
    boundary = list(stages).index(cut) + 1
    client, server = layers[:boundary], layers[boundary:]
    if bottleneck:
        client.append(("bottleneck", nn.Conv2d(width, bottleneck, 3, padding=1)))
        server.insert(0, ("widen", nn.Sequential(*convolution(bottleneck, width))))
    return nn.Sequential(OrderedDict(client)), nn.Sequential(OrderedDict(server))


def convolution(inputs: int, outputs: int) -> list[nn.Module]:
    # BatchNorm cancels a bias, whose gradient is then rounding noise that Adam would blow up to full steps.
    return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]


def pooled_head(width: int, classes: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


@contextmanager
def evaluating(*halves: nn.Module) -> Iterator[None]:
    """Switch to eval mode, then give each layer back its own mode: a user may have frozen some."""
    modes = [(layer, layer.training) for half in halves for layer in half.modules()]
    try:
        for half in halves:
            half.eval()
        yield
    finally:
        for layer, training in modes:
            layer.training = training
