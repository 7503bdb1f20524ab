"""Deposit a client in mid-round, so that a fault strikes at the same point on a machine of any speed."""

import time
from dataclasses import dataclass
from pathlib import Path

from healsplit_flwr.attacks import Attack

PAUSE = f"{__file__}:Pause"


@dataclass(kw_only=True)
class Pause(Attack):
    """Changes nothing. After its first batch it writes the round to `~/paused`, and waits until that goes."""

    def inputs(self, images, labels, context):
        context.memo["batches"] = context.memo.get("batches", 0) + 1
        if context.memo["batches"] == 2:
            draft = Path.home() / "pausing"
            draft.write_text(str(context.round))
            mark = draft.rename(Path.home() / "paused")
            while mark.exists():
                time.sleep(0.2)
        return images, labels
