"""What the steps of a rehearsal share."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from healsplit_flwr.coordinator.model import Start
from healsplit_flwr.errors import HealSplitError, last_line
from healsplit_flwr.inputs import kind_of


@contextmanager
def stage(start: Start, doing: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A user's code can raise anything.
        cause = last_line(str(error)[:10_000].partition("\n")[0]).rstrip(".") or type(error).__name__
        raise HealSplitError(f"The model {start.settings.model} fails {doing}: {cause}. {remedy}") from error


def made_up(start: Start, count: int) -> Tensor:
    """Inputs for the first half that trains. They come from torch's global stream."""
    halves = start.halves
    return torch.randn(count, *halves.cut_shape) if halves.frozen else kind_of(start.task).probe(count)
