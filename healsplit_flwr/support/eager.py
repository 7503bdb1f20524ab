"""Parts of torch whose first use would import its compiler or SymPy, which takes each process seconds."""

import inspect
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Kind = TypeVar("Kind", bound=type[torch.optim.Optimizer])


def _uncompiled(kind: Kind) -> Kind:
    """The same optimizer, without the wrappers that hide its methods from the compiler."""
    methods = {name: inspect.unwrap(getattr(kind, name)) for name in ("add_param_group", "zero_grad")}
    methods["step"] = torch.no_grad()(inspect.unwrap(kind.step))
    return cast(Kind, type(kind.__name__, (kind,), methods))


Adam, LBFGS = _uncompiled(torch.optim.Adam), _uncompiled(torch.optim.LBFGS)


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, output: Tensor, gradient: Tensor) -> Tensor:
        context.gradient = gradient
        return output.new_zeros(())

    @staticmethod
    def backward(context: Any, *_: Tensor) -> tuple[Tensor, None]:
        return context.gradient, None


def backward(output: Tensor, gradient: Tensor) -> None:
    """Do what `output.backward(gradient)` does."""
    if gradient.shape != output.shape:
        raise RuntimeError(f"A gradient of shape {[*gradient.shape]} does not fit {[*output.shape]}.")
    _WithGradient.apply(output, gradient).backward()
