"""Models as people write them, made fit to be copied for each client and fed batches of any size."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from types import MethodType

import torch
from torch import Tensor, nn

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.base import OFF_TRUNK


def adapted(half: nn.Module, name: str) -> nn.Module:
    half = _uncompiled(half)
    scripted = (layer for layer in half.modules() if isinstance(layer, torch.jit.ScriptModule))
    if any(parameter.requires_grad for layer in scripted for parameter in layer.parameters()):
        raise HealSplitError(
            f"{name} holds TorchScript, of which torch cannot train a copy. Return the plain module, "
            "without torch.jit.script or trace, and load the weights into that."
        )
    half = nn.Sequential(half) if isinstance(half, torch.jit.ScriptModule) else half  # It takes no hooks.
    half.register_forward_pre_hook(_copy_input)
    vars(half)["load_state_dict"] = partial(load_as_current, half)
    return half


def pair_single_samples(half: nn.Module) -> None:
    """For code that loses the axis of a batch of one, as `squeeze()` does. It sees the sample twice."""
    half.forward = partial(_paired, half.forward)


def mark_side_layers(server: nn.Module, smashed: Tensor) -> None:
    """Mark the linear layers that are given positions, a table, or the samples on another axis."""
    linear = [layer for layer in server.modules() if isinstance(layer, nn.Linear)]
    shapes: list[dict[nn.Module, torch.Size]] = []

    def note(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        shapes[-1][layer] = inputs[0].shape if inputs else torch.Size()

    with ExitStack() as hooks, suppress(Exception):  # A half that fails on a batch size is refused later.
        for layer in linear:
            hooks.callback(layer.register_forward_pre_hook(note).remove)
        for batch in (smashed, torch.cat([smashed, smashed])):
            shapes.append({})
            server(batch)
        for layer in linear:
            once, twice = (seen.get(layer, ()) for seen in shapes)
            setattr(layer, OFF_TRUNK, not once or twice != (2 * once[0], *once[1:]))


def _paired(forward: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
    if torch.compiler.is_exporting() or len(batch) > 1:
        return forward(batch)
    return forward(torch.cat([batch, batch]))[:1]


def load_as_current(half: nn.Module, weights: Mapping[str, Tensor], *flags: bool, **named: bool) -> object:
    """Weights travel without the layers' versions. Some layers would take them for an old format, or fail."""
    state = OrderedDict(weights)
    vars(state)["_metadata"] = {name: {"version": layer._version} for name, layer in half.named_modules()}
    return type(half).load_state_dict(half, state, *flags, **named)


def _copy_input(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """An in-place ReLU at the cut would overwrite the recorded smashed data, and `view` needs this layout."""
    return tuple(tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs)


class _Eager(nn.Module):
    """Stands where `torch.compile` put its wrapper, and keeps that one's names for the weights."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._orig_mod, self.training = module, module.training

    def forward(self, *arguments: object, **options: object) -> object:
        return self._orig_mod(*arguments, **options)


def _uncompiled(module: nn.Module) -> nn.Module:
    """Each copy would be compiled again, and compiled code hides its layers from the defense."""
    for name, child in module.named_children():
        if (plain := _uncompiled(child)) is not child:
            setattr(module, name, plain)
    if "_orig_mod" in module._modules:
        return _Eager(module.get_submodule("_orig_mod"))
    if module._compiled_call_impl:
        module._compiled_call_impl = None
    if forward := getattr(getattr(module, "forward", None), "_torchdynamo_orig_callable", None):
        module.forward = forward if isinstance(forward, MethodType) else MethodType(forward, module)
    return module
