"""Where work runs: on which device, and on how many threads."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from healsplit_flwr.errors import HealSplitError

T = TypeVar("T")
R = TypeVar("R")
_MOST_THREADS = 8
_PLACED = "healsplit_device"
_mapping = threading.local()
"""Marks the threads of `in_parallel`, so that a nested call starts no further ones."""


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map on several threads. Unlike torch's own threads, their number does not change a result."""
    listed = list(items)
    threads = min(len(listed), cores() // torch.get_num_threads(), _MOST_THREADS)
    if threads < 2 or getattr(_mapping, "busy", False):
        return list(map(function, listed))
    with ThreadPoolExecutor(threads, initializer=setattr, initargs=(_mapping, "busy", True)) as pool:
        return list(pool.map(function, listed))


@contextmanager
def one_thread_each() -> Iterator[None]:
    """Leave the cores to `in_parallel`."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def find_device(setting: str) -> str:
    """Resolve the setting `device` on this machine."""
    if setting != "cpu" and torch.cuda.is_available():
        return "cuda"
    if setting == "cuda":
        raise HealSplitError("device is cuda, but torch finds no GPU here. Use auto or cpu.")
    return "cpu"


def device_of(module: nn.Module) -> str:
    return next((parameter.device.type for parameter in module.parameters()), "cpu")


def is_placed(module: nn.Module) -> bool:
    """Whether the module takes and returns CPU tensors."""
    return getattr(module, _PLACED, "cpu") == device_of(module)


def place(module: nn.Module, device: str) -> nn.Module:
    """Move a module to `device`. It goes on taking and returning CPU tensors, in its state dict too.

    The code around a module therefore never asks where it is.
    """
    if getattr(module, _PLACED, "cpu") != device:
        setattr(module.to(device), _PLACED, device)
        module.register_forward_pre_hook(partial(_inputs_to, device))
        module.register_forward_hook(_output_to_cpu)
        module.register_state_dict_post_hook(_state_to_cpu)
    return module


def _inputs_to(device: str, _module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(value.to(device) for value in inputs)


def _output_to_cpu(_module: nn.Module, _inputs: Any, output: Any) -> Any:
    return output.cpu() if isinstance(output, Tensor) else output._make(part.cpu() for part in output)


def _state_to_cpu(_module: nn.Module, state: dict[str, Tensor], _prefix: str, _metadata: Any) -> None:
    state.update({name: value.cpu() for name, value in state.items() if not isinstance(value, nn.Parameter)})
