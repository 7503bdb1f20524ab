"""Paths as people mistype them."""

import os
from pathlib import Path

from healsplit_flwr.errors import HealSplitError, shortened

BACKSLASHES = "In TOML, a backslash in double quotes starts an escape: put a Windows path in single quotes."


def user_path(given: str | os.PathLike[str]) -> Path:
    """Expand `~`, and refuse a path that no file could have. It need not exist."""
    text = os.fspath(given)
    try:
        path = Path(text).expanduser()
        path.resolve()
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        if not any(letter in text for letter in "\b\t\n\f\r"):
            return path
        cause = f"It holds a control character. {BACKSLASHES}"
    except OSError as error:
        cause = f"{error.strerror}."
    except (RuntimeError, ValueError) as error:
        cause = f"{str(error).rstrip('.')}."
    else:
        return path
    raise HealSplitError(f"Cannot use the path {shortened(text)}: {cause}")
