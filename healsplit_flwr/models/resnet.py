"""ResNet (He et al. 2016) from torchvision, with random weights."""

from functools import partial

from torch import nn

from healsplit_flwr.models.base import Architecture, Pair, convolution, cut_after, pooled_head
from healsplit_flwr.types import Task

_WIDTHS = {"layer1": 64, "layer2": 128, "layer3": 256}
_LARGEST_SMALL_IMAGE = 64


def _build(name: str, task: Task, cut: str, bottleneck: int) -> Pair:
    from torchvision.models import get_model  # Takes seconds to import, and most runs never need it.

    # Blocks that start as the identity let even 152 layers learn without a warm-up.
    network = get_model(name, weights=None, zero_init_residual=True)
    stem = convolution(task.channels, 64)
    # ImageNet's strided stem would leave a small image a single pixel by the last stage.
    if task.size > _LARGEST_SMALL_IMAGE:
        stem[0] = nn.Conv2d(task.channels, 64, 7, stride=2, padding=3, bias=False)
    stages = {
        "stem": nn.Sequential(*stem, network.maxpool),
        **{stage: getattr(network, stage) for stage in (*_WIDTHS, "layer4")},
        "head": pooled_head(network.fc.in_features, len(task.classes)),
    }
    width = 64 if cut == "stem" else _WIDTHS[cut] * network.layer1[0].expansion
    return cut_after(stages, cut, width=width, bottleneck=bottleneck)


_CUTS = ("layer1", "stem", "layer2", "layer3")
RESNET18 = Architecture("torchvision's ResNet-18, random weights", _CUTS, partial(_build, "resnet18"))
RESNET152 = Architecture("torchvision's ResNet-152, random weights", _CUTS, partial(_build, "resnet152"))
