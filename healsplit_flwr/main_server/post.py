"""Work and its results between the main server and its holders.

They are pickled, which is safe only because both ends are ours: a client's messages are parsed as protobuf,
and reach this file as checked tensors.
"""

import io
import pickle
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from healsplit_flwr.support.holding import Far, Job, stays, work

T = TypeVar("T")
Line = Callable[[bytes], bytes]
"""Takes a request to a holder's `Post.answer`, and waits for the reply."""


class Post:
    """One holder's end. Each has its own of the `common` objects, so only their names travel."""

    def __init__(self, common: Mapping[str, Any]) -> None:
        self.homes: list[_Home] = []
        self._number: int | None = None
        self.held: dict[str, Any] = {}
        """What other processes know by a `Far`."""
        self.bytes = 0
        """Of its own requests and their replies."""
        self._common, self._counting = common, threading.Lock()
        self._names = {id(value): name for name, value in common.items()}

    def connect(self, lines: Sequence[Line], number: int | None) -> None:
        """`number` is its own place in `lines`, or None at the main server."""
        self.homes, self._number = [_Home(self, place, line) for place, line in enumerate(lines)], number

    def ask(self, line: Line, request: Any) -> Any:
        reply = line(sent := self._dumps(request))
        with self._counting:
            self.bytes += len(sent) + len(reply)
        return self._loads(reply)

    def answer(self, request: bytes) -> bytes:
        return self._dumps(work(*self._loads(request)))

    def name_of(self, value: Any) -> Any:
        """What travels in a value's place, if anything."""
        if isinstance(value, Far):
            assert isinstance(value.home, _Home)
            return value.home.number, value.key, value.shape, value.rows
        if self._number is not None and stays(value):
            self.held[key := str(id(value))] = value
            return self._number, key, tuple(getattr(value, "shape", ())), None
        return self._names.get(id(value))

    def value_of(self, name: Any) -> Any:
        if isinstance(name, str):
            return self._common[name]
        number, key, shape, rows = name
        if number != self._number:
            return Far(self.homes[number], key, shape, rows)
        return self.held[key] if rows is None else self.held[key][rows]

    def _dumps(self, value: Any) -> bytes:
        _Pickler(file := io.BytesIO(), self).dump(value)
        return file.getvalue()

    def _loads(self, data: bytes) -> Any:
        return _Unpickler(io.BytesIO(data), self).load()


@dataclass(frozen=True, eq=False)
class _Home:
    post: Post
    number: int
    line: Line

    def work(self, function: Callable[..., T], jobs: Sequence[Job], threads: bool) -> list[T]:
        return list(self.post.ask(self.line, (function, jobs, threads)))


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, post: Post) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._post = post

    def persistent_id(self, value: Any) -> Any:
        return self._post.name_of(value)

    def reducer_override(self, value: Any) -> Any:
        """torch would send all of the storage that a slice lies in."""
        if type(value) is not Tensor or value.layout != torch.strided:
            return NotImplemented
        flat = value.detach().cpu().reshape(-1)
        flat = flat if flat.stride(0) == 1 else flat.clone(memory_format=torch.contiguous_format)
        # The order in memory is kept, because it decides how a product is rounded.
        strides = torch.empty_like(value, device="meta").stride()
        return _tensor, (flat.view(torch.uint8).numpy(), value.dtype, value.shape, strides)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, post: Post) -> None:
        super().__init__(file)
        self._post = post

    def persistent_load(self, name: Any) -> Any:
        return self._post.value_of(name)


def _tensor(data: np.ndarray, dtype: torch.dtype, shape: torch.Size, strides: tuple[int, ...]) -> Tensor:
    tensor = torch.empty_strided(shape, strides, dtype=dtype)
    return tensor.copy_(torch.from_numpy(data).view(dtype).view(shape)) if len(data) else tensor
