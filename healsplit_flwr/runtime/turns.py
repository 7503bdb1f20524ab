"""Runs that take turns on one simulation's processes, which remember nothing of the run before."""

import os
import sys
from pathlib import Path

TURN_VARIABLE = "HEALSPLIT_TURN_FILE"
"""Names a file that holds something else for each run."""
_seen: list[bytes] = []


def follow_turn() -> None:
    """Empty every cache of this package if another run has begun: its files may have changed."""
    if not (file := os.environ.get(TURN_VARIABLE)) or _seen == [turn := Path(file).read_bytes()]:
        return
    _seen[:] = [turn]
    for name, module in list(sys.modules.items()):
        for value in list(vars(module).values()) if name.startswith("healsplit_flwr.") else ():
            if hasattr(type(value), "cache_clear"):
                value.cache_clear()
