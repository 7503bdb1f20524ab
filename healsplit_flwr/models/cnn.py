"""A three-block convolutional network that trains in seconds on a CPU."""

from collections import OrderedDict

from torch import nn

from healsplit_flwr.models.base import Architecture, Pair, convolution
from healsplit_flwr.types import Task

_WIDTHS = {"block1": 16, "block2": 32, "block3": 64}
_LARGEST_GRID = 4


def _build(task: Task, cut: str, bottleneck: int) -> Pair:
    client: OrderedDict[str, nn.Module] = OrderedDict()
    server: OrderedDict[str, nn.Module] = OrderedDict()
    half, channels, grid = client, task.channels, task.size
    for name, width in _WIDTHS.items():
        convolve, *rest = convolution(channels, width)
        half[name] = nn.Sequential(convolve, nn.MaxPool2d(2), *rest)  # Pooling first quarters their work.
        channels, grid = width, grid // 2
        if name == cut:
            half = server
            if bottleneck:
                client["bottleneck"] = nn.Conv2d(channels, bottleneck, 3, padding=1)
                channels = bottleneck
    if grid > _LARGEST_GRID:
        server["pool"], grid = nn.AdaptiveAvgPool2d(_LARGEST_GRID), _LARGEST_GRID
    server["head"] = nn.Sequential(
        nn.Flatten(), nn.Linear(channels * grid * grid, 128), nn.ReLU(), nn.Linear(128, len(task.classes))
    )
    return nn.Sequential(client), nn.Sequential(server)


CNN = Architecture("Three convolution blocks; trains in seconds on a CPU", ("block1", "block2"), _build)
