"""Where a backbone can be cut. That is found by watching it run, so no architecture needs code of its own."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from healsplit_flwr.models.hub.libraries import Network

_CONTAINERS = ("encoder", "layer", "layers", "blocks", "stages", "features")


@dataclass(frozen=True)
class Cut:
    shape: tuple[int, ...]
    earlier: tuple[str, ...]
    """The parts that run before it."""
    later: tuple[str, ...]
    """Those that lead from it to the backbone's output, each on the result of the one before."""


@dataclass(frozen=True)
class _Call:
    path: str
    given: Tensor | None
    result: Any


class _Skip(nn.Module):
    def forward(self, values: Tensor, *_: Any, **__: Any) -> Tensor:
        return values


@torch.no_grad()
def find_cuts(network: Network, images: Tensor) -> dict[str, Cut]:
    """`stem` lies before the first block, and `block3` after the third."""
    if getattr(network.model, "output_fmt", "NCHW") == "NHWC":  # The defense reads channels first.
        return {}
    parts = dict(_parts(network.model))
    calls, wanted = _watch(network, parts, images)
    paths, chain = [call.path for call in calls], list[int]()
    for number, call in reversed(list(enumerate(calls))):
        if paths.count(call.path) == 1 and _leads_to(parts[call.path], call, wanted):
            assert call.given is not None
            chain.insert(0, number)
            wanted = call.given
        elif chain:
            break
    cuts: dict[str, Cut] = {}
    for number in chain:
        given = calls[number].given
        if given is not None and given.shape != images.shape and _is_block(parts[paths[number]]):
            later = tuple(paths[other] for other in chain if other >= number)
            cuts[f"block{len(cuts)}" if cuts else "stem"] = Cut(
                tuple(given.shape[1:]), tuple(paths[:number]), later
            )
    return cuts


def divide(network: Network, cut: Cut) -> nn.Sequential:
    """Take the later parts out of `network`, which then ends at the cut, and return them."""
    parts = dict(_parts(network.model))
    for path in parts.keys() - cut.earlier:
        network.model.set_submodule(path, _Skip())
    return nn.Sequential(*(parts[path] for path in cut.later))


def _parts(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    for name, child in module.named_children():
        if name in _CONTAINERS:
            yield from _parts(child, f"{prefix}{name}.")
        else:
            yield prefix + name, child


def _watch(network: Network, parts: dict[str, nn.Module], images: Tensor) -> tuple[list[_Call], Tensor]:
    calls: list[_Call] = []
    given: dict[str, Tensor | None] = {}

    # Copies, because a later part may work in place.
    def before(path: str, _: nn.Module, inputs: tuple[Any, ...]) -> None:
        given[path] = inputs[0].clone() if inputs and isinstance(inputs[0], Tensor) else None

    def after(path: str, _: nn.Module, __: Any, result: Any) -> None:
        calls.append(_Call(path, given[path], result.clone() if isinstance(result, Tensor) else None))

    with ExitStack() as hooks:
        for path, part in parts.items():
            hooks.enter_context(part.register_forward_pre_hook(partial(before, path)))
            hooks.enter_context(part.register_forward_hook(partial(after, path)))
        return calls, network(images)


def _leads_to(part: nn.Module, call: _Call, wanted: Tensor) -> bool:
    """Whether the part made `wanted`, and does so again from its first argument alone."""
    if call.given is None or call.result is None or not torch.equal(call.result, wanted):
        return False
    try:
        return torch.allclose(part(call.given.clone()), wanted, rtol=1e-4, atol=1e-5)
    except Exception:  # It needs more arguments, and may say so in any way.
        return False


def _is_block(part: nn.Module) -> bool:
    return sum(any(True for _ in layer.parameters(recurse=False)) for layer in part.modules()) > 1
