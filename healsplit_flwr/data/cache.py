"""Decoded data on disk, written once and memory-mapped by every process on the machine."""

import hashlib
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from filelock import FileLock

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.cache import cache_root

FORMAT = 4
"""Raise this when the files of an entry or the preprocessing change."""


def fingerprint(files: Iterable[Path], *details: object) -> str:
    """Make a key that changes with any detail, and when a file is edited, replaced, added or removed."""
    digest = hashlib.sha256(repr(details).encode())
    for path in files:
        try:
            status = path.stat()
            # The change time also catches a repaired permission, and a copy that kept its date.
            state = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        except (OSError, ValueError):
            state = None
        digest.update(ascii((str(path), state)).encode())
    return digest.hexdigest()[:32]


def cached_folder(key: str, fill: Callable[[Path], None]) -> Path:
    """Return the entry for `key`. If there is none, one process runs `fill` while the others wait."""
    entry = cache_root() / f"decoded-v{FORMAT}" / key
    if entry.is_dir():
        return entry
    draft = entry.with_suffix(".partial")
    try:
        # The entries are copies of images that may be private.
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(entry.with_suffix(".lock")):
            if not entry.is_dir():
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                try:
                    fill(draft)
                    draft.rename(entry)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise HealSplitError(
            f"Cannot write the image cache in {cache_root()}: {error.strerror or error}. "
            "Set HEALSPLIT_CACHE to a writable folder with enough room."
        ) from error
    return entry


def map_array(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise damaged(path.parent) from error


def damaged(entry: Path) -> HealSplitError:
    return HealSplitError(f"The cache entry {entry} is damaged. Delete that folder and it will be rebuilt.")
