"""VGG-16 (Simonyan and Zisserman 2015) from torchvision, with BatchNorm and random weights."""

from torch import nn

from healsplit_flwr.models.base import Architecture, Pair, cut_after, pooled_head
from healsplit_flwr.types import Task

_WIDTHS = {"block1": 64, "block2": 128, "block3": 256, "block4": 512}


def _build(task: Task, cut: str, bottleneck: int) -> Pair:
    from torchvision.models.vgg import cfgs, make_layers  # Takes seconds to import.

    layers = list(make_layers(cfgs["D"], batch_norm=True))
    layers[0] = nn.Conv2d(task.channels, 64, 3, padding=1)
    stages: dict[str, nn.Module] = {}
    block: list[nn.Module] = []
    for layer in layers:
        block.append(layer)
        if isinstance(layer, nn.Conv2d):
            layer.bias = None  # BatchNorm follows.
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
        elif isinstance(layer, nn.MaxPool2d):
            layer.ceil_mode = True  # Rounding down five times would leave nothing of 28 pixels.
            stages[f"block{len(stages) + 1}"], block = nn.Sequential(*block), []
    # The ImageNet classifier alone has 120 million parameters, and the main server holds one per client.
    stages["head"] = pooled_head(512, len(task.classes))
    return cut_after(stages, cut, width=_WIDTHS[cut], bottleneck=bottleneck)


VGG16 = Architecture("torchvision's VGG-16 with BatchNorm and a pooled head", tuple(_WIDTHS), _build)
