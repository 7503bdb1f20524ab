"""The default model for tables: logistic regression that grows curves and interactions where the data asks.

Both begin at nothing, and each is a product of weights, so it grows ever faster while its gradient keeps one
sign. A small table thus keeps a nearly linear model, and a large one gets fine detail.
"""

import math

import torch
from torch import Tensor, nn

from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.kinds.table import Table
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.base import TRUNK_END, Architecture, Fading, Pair
from healsplit_flwr.types import Task

_WIDTH, _WAVES, _FINEST = 32, 32, 300
"""The finest wave has so many radians to a column's spread."""
_LINEAR, _CURVE, _CURVE_GAIN, _GATE, _PRODUCT, _LEVEL = 0.3, 0.06, 12, 3, 0.3, 30
"""Adam moves every weight at one pace, so these factors set how fast each part learns."""
_AJAR, _SHARPENING, _SHARPEST = 0.1, 25, 2


def _carrier() -> Tensor:
    """A constant that the client half adds and the server half takes off again.

    An average row's terms are nearly 0. Beside those, a sound but unusual row would pass for loud noise.
    """
    return torch.tensor([0.5, -0.5]).repeat(3 * _WIDTH // 2)


class _Curves(Fading):
    """Adds to each number a sum of waves of itself. Waves need no knots, so the layout reveals no more.

    Each runs on one side of the center. In a column of mostly zeros, only the other rows then shape them.
    """

    frequencies: Tensor

    def __init__(self, numbers: int) -> None:
        super().__init__()
        above = torch.logspace(0, math.log10(_FINEST), _WAVES)
        self.register_buffer("frequencies", torch.cat([above, -above]), persistent=False)
        self.heights = nn.Parameter(torch.zeros(numbers, 2 * _WAVES))
        self.gains = nn.Parameter(torch.zeros(numbers))

    def forward(self, rows: Tensor) -> Tensor:
        numbers, rest = rows[:, : len(self.gains)], rows[:, len(self.gains) :]
        curves = ((numbers[..., None] * self.frequencies).relu().sin() * self.heights).sum(2)
        return torch.cat([numbers + _CURVE * (1 + _CURVE_GAIN * self.gains) * curves, rest], 1)

    def fading(self) -> list[Tensor]:
        return [self.heights, self.gains]


class _Terms(Fading):
    """Gives (samples, 3 * `_WIDTH`): linear terms, and both factors of each interaction."""

    carrier: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.register_buffer("carrier", _carrier(), persistent=False)
        self.linear, self.factors = nn.Linear(inputs, _WIDTH, bias=False), nn.Linear(inputs, 2 * _WIDTH)
        self.gates = nn.Parameter(torch.zeros(inputs))
        nn.init.zeros_(self.linear.weight)

    def forward(self, rows: Tensor) -> Tensor:
        terms = [_LINEAR * self.linear(rows), self.factors(rows * (_AJAR + _GATE * self.gates))]
        return torch.cat(terms, 1) + self.carrier

    def fading(self) -> list[Tensor]:
        return [self.gates]


class _Head(Fading):
    carrier: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("carrier", _carrier(), persistent=False)
        self.linear = nn.Linear(_WIDTH, classes, bias=False)
        self.products = nn.Linear(3 * _WIDTH, classes, bias=False)
        # Without noise, sites that are alike move so alike that the guard rejects an honest odd one.
        self.noise = nn.Dropout(0.8)
        # It learns a rare class's base rate at once, before other weights are bent to that end.
        self.level = nn.Parameter(torch.zeros(classes))
        # Classes that lie clearly apart need large weights, which a small table has too few steps to reach.
        self.sharpness = nn.Parameter(torch.zeros(1))
        nn.init.uniform_(self.linear.weight, -1, 1)
        nn.init.zeros_(self.products.weight)
        # The linear terms learn a site's wrong labels within a round, and would then vouch for them.
        setattr(self.products, TRUNK_END, True)

    def forward(self, smashed: Tensor) -> Tensor:
        terms = smashed - self.carrier
        linear, factors = terms[:, :_WIDTH], terms[:, _WIDTH:]
        products = self.products(
            torch.cat([factors[:, :_WIDTH] * factors[:, _WIDTH:], self.noise(factors)], 1)
        )
        gain = (_SHARPENING * self.sharpness).clamp(max=_SHARPEST).exp()
        return gain * self.linear(linear) + _PRODUCT * products + _LEVEL * self.level

    def fading(self) -> list[Tensor]:
        return [self.products.weight]


def _build(task: Task, cut: str, bottleneck: int) -> Pair:
    if not isinstance(table := kind_of(task), Table):
        raise HealSplitError(f"tabular takes a table, not {table.description}. Choose another model.")
    numbers = sum(column.categories is None for column in table.columns.values())
    curves = [_Curves(numbers)] if numbers else []  # An encoded row begins with its numbers.
    return nn.Sequential(*curves, _Terms(table.probe(1).shape[1])), _Head(len(task.classes))


TABULAR = Architecture(
    "Linear terms, a curve for each number, and interactions; the default for tables",
    ("terms",),
    _build,
    convolves=False,
)
