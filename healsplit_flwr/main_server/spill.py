"""Finished replicas on disk, so that memory follows the clients that train at once."""

import math
import mmap
import tempfile
import threading
from collections.abc import Iterator, Mapping
from typing import IO

import numpy as np
import torch
from torch import Tensor

from healsplit_flwr.types import Weights

_ALIGNMENT = 64
_Place = tuple[int, np.dtype, tuple[int, ...]]


class Spill:
    """One nameless temporary file for a round. Any thread may add to it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - `close` ends it.
        self._lock = threading.Lock()

    def keep(self, weights: Weights) -> Mapping[str, Tensor]:
        """Write `weights` out. The result reads them back, until `close`."""
        places = {}
        with self._lock:
            for name, value in weights.items():
                array = value.contiguous().numpy()
                places[name] = self._file.tell(), array.dtype, array.shape
                self._file.write(array.data)
                self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
            self._file.flush()
        return _Spilled(self._file, places)

    def close(self) -> None:
        self._file.close()


class _Spilled(Mapping[str, Tensor]):
    """Maps an entry anew on each use: only the pages that are touched take memory, and only meanwhile."""

    def __init__(self, file: IO[bytes], places: dict[str, _Place]) -> None:
        self._file, self._places = file, places

    def __getitem__(self, name: str) -> Tensor:
        offset, dtype, shape = self._places[name]
        if not math.prod(shape):
            return torch.from_numpy(np.empty(shape, dtype))
        skipped, size = offset % mmap.ALLOCATIONGRANULARITY, math.prod(shape) * dtype.itemsize
        mapped = mmap.mmap(
            self._file.fileno(), skipped + size, access=mmap.ACCESS_COPY, offset=offset - skipped
        )
        return torch.from_numpy(np.ndarray(shape, dtype, mapped, skipped))

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
