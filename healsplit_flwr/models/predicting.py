"""A stored model's answers."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import torch

from healsplit_flwr.config.groups import Columns
from healsplit_flwr.data.frames import Sheet
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.readers.unlabeled import Report, read_unlabeled
from healsplit_flwr.models import Halves
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.types import Task

_BATCH_SIZE = 32


def predictions(
    run: Path, halves: Halves, task: Task, paths: Iterable[Path | Sheet], *, report: Report, warn: Report
) -> Iterator[tuple[str, str, float]]:
    """Yield each sample's name, class and confidence."""
    named = task.kind == "text" and (run / "run.json").exists()
    columns = RunFolder.open(run).settings().columns if named else Columns()
    prepare = kind_of(task).preparation()
    samples = (
        pair for path in paths for pair in read_unlabeled(path, task, columns, report=report, warn=warn)
    )
    while batch := list(islice(samples, _BATCH_SIZE)):
        with torch.no_grad():
            logits = halves.server(halves.client(prepare(torch.stack([sample for _, sample in batch]))))
        for (name, _), row in zip(batch, logits.reshape(len(batch), -1).softmax(1), strict=True):
            if row.isfinite().all():
                yield name, task.classes[row.argmax()], float(row.max())
            else:
                report(
                    f"Cannot label {name}: the model's output is not finite. Its training may have diverged."
                )
