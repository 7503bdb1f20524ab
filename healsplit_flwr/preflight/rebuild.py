"""What servers that hold the client half could rebuild of a sample from its smashed data.

They search for an input that gives the same output. It is the plainest such attack; others do better.
"""

import copy
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.kinds.table import Table
from healsplit_flwr.types import Task

_STEPS = 400
_SMOOTHNESS = 1e-3
"""Among images that fit equally well, it prefers the one with the fewest edges."""


def rebuild(half: nn.Module, smashed: Tensor, task: Task) -> Tensor:
    """Return stored samples. The inputs of `half` must be floats."""
    half, kind = copy.deepcopy(half).eval().requires_grad_(False), kind_of(task)

    def misfit(inputs: Tensor) -> Tensor:
        return (half(inputs) - smashed).square().mean() / smashed.square().mean().clamp_min(1e-12)

    if isinstance(kind, Table):
        return _rows(misfit, kind, len(smashed))
    values = torch.zeros(len(smashed), *kind.example(1).shape[1:])
    if task.kind != "image":
        _descend(lambda: misfit(kind.prepare(values)), [values])
        return values

    def cost() -> Tensor:
        image = kind.prepare(255 * values.sigmoid())
        return misfit(image) + _SMOOTHNESS * sum(image.diff(dim=axis).abs().mean() for axis in (2, 3))

    _descend(cost, [values])
    return (255 * values.sigmoid()).round().byte()


def _rows(misfit: Callable[[Tensor], Tensor], table: Table, count: int) -> Tensor:
    """Each cell starts as a blend of what it could be, and the likeliest choice is then fixed."""
    columns = list(table.columns.values())
    center, scale = (torch.tensor([getattr(c, part) for c in columns]) for part in ("center", "scale"))
    numeric = torch.tensor([c.categories is None for c in columns])
    blank = torch.full((1, len(columns)), torch.nan)

    def effect(place: int, values: Tensor) -> Tensor:
        rows = blank.repeat(len(values), 1)
        rows[:, place] = values
        return table.prepare(rows) - table.prepare(blank)

    # A cell is a gap, a category (-1 is a rare one), or a number, which is encoded by its asinh.
    choices = [
        torch.tensor([torch.nan, *([c.center] if c.categories is None else range(-1, len(c.categories)))])
        for c in columns
    ]
    effects = [effect(place, values) for place, values in enumerate(choices)]
    unit = center + scale * torch.ones(1).sinh()
    slopes = torch.cat([effect(p, unit[p, None]) - effect(p, center[p, None]) for p in range(len(columns))])
    slopes *= numeric[:, None]
    leanings, numbers = [torch.zeros(count, len(each)) for each in choices], torch.zeros(count, len(columns))

    def encoded(shares: Sequence[Tensor]) -> Tensor:
        present = torch.stack([1 - share[:, 0] for share in shares], 1)
        return (
            table.prepare(blank) + torch.cat([*shares], 1) @ torch.cat(effects) + numbers * present @ slopes
        )

    _descend(
        lambda: misfit(encoded([each.softmax(1) for each in leanings])), [*leanings, numbers], 3 * _STEPS
    )
    chosen = [each.argmax(1) for each in leanings]
    fixed = [torch.eye(len(options))[each] for options, each in zip(choices, chosen, strict=True)]
    _descend(lambda: misfit(encoded(fixed)), [numbers])
    cells = torch.stack([options[each] for options, each in zip(choices, chosen, strict=True)], 1)
    return torch.where(numeric, cells + scale * numbers.sinh().round(decimals=5), cells)


def _descend(cost: Callable[[], Tensor], unknowns: list[Tensor], steps: int = _STEPS) -> None:
    optimizer = torch.optim.Adam([each.requires_grad_() for each in unknowns], 0.2, (0.9, 0.99), eps=1e-16)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    with torch.enable_grad():
        for _ in range(steps):
            optimizer.zero_grad()
            cost().backward()
            optimizer.step()
            schedule.step()
    for each in unknowns:
        each.requires_grad_(False)
