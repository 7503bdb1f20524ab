"""What a built-in model provides, and the layers that the models share."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.frozen import Frozen
from healsplit_flwr.types import Task

Pair = tuple[nn.Module, nn.Module]
FROZEN = "healsplit_frozen"
"""True on a layer that its author put in eval mode inside a training half. It stays so."""
TRUNK_END = "healsplit_trunk_end"
"""True on the layer whose input the defense should read, if that is not the last linear one."""
OFF_TRUNK = "healsplit_off_trunk"
"""True on a linear layer whose input is not one block of values for each sample."""
PRETRAINED = "healsplit_pretrained"
"""True on a module whose parameters learn at `pretrained-rate`."""
_FADING = 80
"""By 15% a round, at the default learning rate."""


class Fading(nn.Module):
    """Some of its weights shrink as each round begins, and last only if the data keeps asking for them.

    Unlike a decay in each step, this weighs less the more samples there are, as a prior does.
    """

    def fading(self) -> list[Tensor]:
        raise NotImplementedError

    @torch.no_grad()
    def fade(self, learning_rate: float) -> None:
        for weights in self.fading():
            weights.mul_(math.exp(-_FADING * learning_rate))


@dataclass(frozen=True)
class Halves:
    """`client` maps images to smashed data (samples, *cut_shape); `server` maps that to logits."""

    client: nn.Module
    server: nn.Module
    cut_shape: tuple[int, ...]
    learned_from: tuple[str, ...] = field(default=(), kw_only=True)
    """The sites whose data has shaped these weights, so that one that withdraws can be traced."""

    @property
    def frozen(self) -> Frozen | None:
        """The client half, if it never changes."""
        return self.client if isinstance(self.client, Frozen) else None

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
    convolves: bool = True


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


def run_half(half: nn.Module, batch: Tensor, name: str, given: str) -> Tensor:
    """Try a half on a batch, and explain what is wrong with it."""
    try:
        output = half(batch)
    except HealSplitError:
        raise
    except Exception as error:
        raise HealSplitError(
            f"{name} does not fit {given} of shape {tuple(batch.shape[1:])}: {error}. "
            "Change its layers or, for images, the image-size and channels settings."
        ) from error
    if not isinstance(output, Tensor):
        raise HealSplitError(f"{name} returns a {type(output).__name__}. Make it return one tensor.")
    if output.ndim < 2 or len(output) != len(batch) or not output.numel() or output.dtype != torch.float32:
        raise HealSplitError(
            f"{name} turns {len(batch)} samples into a {output.dtype} tensor of shape {tuple(output.shape)}. "
            "Make it return float32 with one row per sample."
        )
    return output
