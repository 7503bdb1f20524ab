"""What frozen halves have computed on this machine, by the content of each sample."""

import hashlib
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
from diskcache import Cache
from filelock import BaseFileLock, FileLock
from safetensors.numpy import load, save

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.cache import cache_root

_LOCKS = 16


def key_of(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


class FeatureStore:
    """Arrays under 64-bit keys, in one folder for each frozen half. Any thread or process may use it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def read(self, keys: Sequence[int]) -> dict[int, np.ndarray]:
        with self._open() as cache:
            return {key: load(value)["array"] for key in keys if (value := cache.get(key))}

    def known(self, keys: Sequence[int]) -> set[int]:
        with self._open() as cache:
            return {key for key in keys if key in cache}

    def write(self, arrays: Mapping[int, np.ndarray]) -> None:
        with self._open() as cache, cache.transact(retry=True):
            for key, array in arrays.items():
                cache.add(key, save({"array": array}))  # As bytes, which diskcache does not pickle.

    def alone(self, key: int) -> BaseFileLock:
        """A lock on computing this entry, which some others share."""
        return FileLock(self._path / f"{key % _LOCKS}.lock")

    @property
    def _path(self) -> Path:
        return cache_root() / "features-v2" / self._name

    @contextmanager
    def _open(self) -> Iterator[Cache]:
        try:
            if not self._path.exists():
                _cache.cache_clear()  # A user may delete the cache between two runs of one process.
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # Features are private.
            yield _cache(self._path)
        except (OSError, sqlite3.Error) as error:
            raise HealSplitError(
                f"Cannot use the feature cache {self._path}: {error}. Delete it if it is damaged, or set "
                "HEALSPLIT_CACHE to a writable folder with enough room."
            ) from error


@lru_cache(maxsize=8)
def _cache(path: Path) -> Cache:
    # SQLite's write-ahead log, the default, does not work in a home folder on a network.
    return Cache(str(path), timeout=600, eviction_policy="none", sqlite_journal_mode="truncate")
