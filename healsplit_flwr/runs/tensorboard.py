"""A run's metrics, for TensorBoard."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from healsplit_flwr.config import Settings
from healsplit_flwr.config.sources import flatten
from healsplit_flwr.runs.folder import Line
from healsplit_flwr.support.extras import MissingExtra


def check_tensorboard(settings: Settings) -> None:
    if settings.tensorboard and not find_spec("tensorboard"):
        raise MissingExtra("tensorboard", "The setting tensorboard")


class TensorBoardLog:
    """Begins with the `earlier` rounds, and hides what an interrupted run logged."""

    def __init__(self, run: Path, earlier: Sequence[Line]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        for old in (run / "tensorboard").glob("events.out.tfevents.*"):
            old.unlink()
        self._writer = SummaryWriter(str(run / "tensorboard"))
        for line in earlier:
            self.add(line)

    def add(self, line: Line) -> None:
        for key, value in flatten(line):
            if isinstance(value, int | float) and key != "round":
                self._writer.add_scalar(key.replace(".", "/"), value, line["round"])
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
