"""Keeping other processes out."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def holding(folder: Path, *, wait: float, refusal: Exception) -> Iterator[None]:
    """Lock `folder` within `wait` seconds, or raise `refusal`. The system frees a dead holder's lock."""
    lock = FileLock(folder / ".lock", timeout=wait)
    try:
        lock.acquire()
    except Timeout:
        raise refusal from None
    try:
        yield
    finally:
        lock.release()
