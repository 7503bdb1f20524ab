"""The memory of a run's processes, round by round."""

import time
from collections.abc import Sequence
from contextlib import suppress

import psutil

from healsplit_flwr.runs.folder import METRICS, RunFolder

_PAUSE_SECONDS = 2


class MemoryWatch:
    """Call it often while `runs` are played. It sums the PSS of this process and its descendants, in GB."""

    def __init__(self, runs: Sequence[RunFolder]) -> None:
        self.peaks: dict[tuple[int, int], float] = {}
        """The most that was seen during each run and round."""
        self._runs, self._next = runs, 0.0

    def __call__(self) -> None:
        if time.monotonic() < self._next:
            return
        total = 0
        for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
        for number, run in enumerate(self._runs):
            if run.summary() is None:
                key = number + 1, len(run.lines(METRICS)) + 1
                self.peaks[key] = max(self.peaks.get(key, 0), total / 1e9)
                break
        self._next = time.monotonic() + _PAUSE_SECONDS
