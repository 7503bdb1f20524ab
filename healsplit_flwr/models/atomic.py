"""Write a model file whole or not at all."""

import os
import secrets
from pathlib import Path

from healsplit_flwr.errors import HealSplitError


def write_atomically(path: Path, content: bytes) -> None:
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
    except OSError as error:
        raise HealSplitError(f"Cannot write {path}: {error.strerror}. Check the folder and disk.") from error
