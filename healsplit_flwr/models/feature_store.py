"""What frozen halves have computed on this machine, by the content of each sample."""

import io
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from filelock import BaseFileLock, FileLock

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.cache import cache_root

FORMAT = 1
_WAIT_SECONDS = 600
_KEYS_AT_ONCE = 512
_LOCKS = 16


class FeatureStore:
    """Arrays under 64-bit keys, in one file for each frozen half. Any thread or process may use it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def read(self, keys: Sequence[int]) -> dict[int, np.ndarray]:
        return {key: np.load(io.BytesIO(value)) for key, value in self._select("key, value", keys)}

    def known(self, keys: Sequence[int]) -> set[int]:
        return {key for (key,) in self._select("key", keys)}

    def write(self, arrays: Mapping[int, np.ndarray]) -> None:
        with self._open() as database:
            rows = [(key, _as_bytes(array)) for key, array in arrays.items()]
            database.executemany("INSERT OR IGNORE INTO arrays VALUES (?, ?)", rows)

    def alone(self, key: int) -> BaseFileLock:
        """A lock on computing this entry, which some others share."""
        return FileLock(self._path.with_suffix(f".{key % _LOCKS}.lock"))

    @property
    def _path(self) -> Path:
        return cache_root() / f"features-v{FORMAT}" / f"{self._name}.sqlite"

    def _select(self, columns: str, keys: Sequence[int]) -> list[tuple]:
        rows: list[tuple] = []
        with self._open() as database:
            for start in range(0, len(keys), _KEYS_AT_ONCE):
                part = keys[start : start + _KEYS_AT_ONCE]
                marks = ",".join("?" * len(part))
                rows += database.execute(f"SELECT {columns} FROM arrays WHERE key IN ({marks})", part)
        return rows

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        path = self._path
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # Features say much about an image.
            with closing(sqlite3.connect(path, timeout=_WAIT_SECONDS)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS arrays (key INTEGER PRIMARY KEY, value BLOB)")
                yield database
        except (OSError, sqlite3.Error) as error:
            raise HealSplitError(
                f"Cannot use the feature cache {path}: {error}. Delete it if it is damaged, or set "
                "HEALSPLIT_CACHE to a writable folder with enough room."
            ) from error


def _as_bytes(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()
