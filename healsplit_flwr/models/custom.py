"""A user's own two halves, from `module:function` or `file.py:function`."""

import inspect
from typing import Any

import torch
from torch import nn

from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.adapting import adapted
from healsplit_flwr.models.base import FROZEN, Pair
from healsplit_flwr.support.plugins import load_reference
from healsplit_flwr.types import Task

_CONTRACT = (
    "It must be a function that takes any of the keyword arguments channels, size, shape and classes, "
    "and returns two torch modules: (client, server)."
)


def build_custom(reference: str, task: Task) -> Pair:
    factory = load_reference(reference)
    with torch.random.fork_rng(devices=[]):  # The model's weights do not depend on it.
        shape = tuple(kind_of(task).probe(1).shape[1:])
    offered: dict[str, Any] = {"classes": len(task.classes)}
    if task.size:
        offered |= {"channels": task.channels, "size": task.size}
    try:
        declared = inspect.signature(factory).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared.values())
        offered |= {"shape": shape} if "shape" in declared else {}
        pair = factory(**{name: value for name, value in offered.items() if takes_all or name in declared})
    except Exception as error:
        raise HealSplitError(
            f"The model {reference} failed: {type(error).__name__}: {error}. {_CONTRACT}"
        ) from error
    halves = pair if isinstance(pair, tuple | list) else [pair]
    if len(halves) != 2 or not all(isinstance(half, nn.Module) for half in halves):
        kinds = ", ".join(type(half).__name__ for half in halves)
        raise HealSplitError(f"The model {reference} returned ({kinds}). {_CONTRACT}")
    client, server = (
        adapted(half, f"The {name} half of {reference}")
        for name, half in zip(("client", "server"), halves, strict=True)
    )
    for half in (client, server):
        for layer in half.modules():
            setattr(layer, FROZEN, half.training and not layer.training)
    return client, server
