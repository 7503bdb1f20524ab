"""Where this machine keeps what it can compute or fetch again."""

import os
from pathlib import Path


def cache_root() -> Path:
    return Path(os.environ.get("HEALSPLIT_CACHE") or "~/.cache/healsplit").expanduser().absolute()
