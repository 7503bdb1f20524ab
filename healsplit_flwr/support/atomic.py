"""Write a file whole or not at all."""

import errno
import os
import secrets
from pathlib import Path

from healsplit_flwr.errors import HealSplitError


def write_atomically(path: Path, content: bytes) -> None:
    """Create or replace `path`. A crash leaves the old content or the new, never a mixture."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        _sync_folder(path.parent)
    except OSError as error:
        raise HealSplitError(f"Cannot write {path}: {error.strerror}. Check the folder and disk.") from error


def _sync_folder(folder: Path) -> None:
    """Without this, a power cut can undo the rename."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network file systems cannot sync one.
            raise
    finally:
        os.close(descriptor)
