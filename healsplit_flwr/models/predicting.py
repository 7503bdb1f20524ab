"""A stored model's answers."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch

from healsplit_flwr.config.groups import Columns
from healsplit_flwr.data.frames import Sheet
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.readers.unlabeled import Report, read_unlabeled
from healsplit_flwr.models import Halves
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.runs.thresholds import Threshold
from healsplit_flwr.types import Task

_BATCH_SIZE = 32


class Prediction(NamedTuple):
    sample: str
    label: str
    confidence: float
    """The label's probability. Under a threshold, that may be the smaller one."""
    probabilities: list[float]


def predictions(
    run: Path,
    halves: Halves,
    task: Task,
    paths: Iterable[Path | Sheet],
    *,
    threshold: Threshold | None = None,
    report: Report,
    warn: Report,
) -> Iterator[Prediction]:
    named = task.kind == "text" and (run / "run.json").exists()
    columns = RunFolder.open(run).settings().columns if named else Columns()
    prepare = kind_of(task).preparation()
    samples = (
        pair for path in paths for pair in read_unlabeled(path, task, columns, report=report, warn=warn)
    )
    while batch := list(islice(samples, _BATCH_SIZE)):
        with torch.no_grad():
            logits = halves.server(halves.client(prepare(torch.stack([sample for _, sample in batch]))))
        for (name, _), row in zip(batch, logits.reshape(len(batch), -1).double().softmax(1), strict=True):
            if row.isfinite().all():
                place = _answer(row, task, threshold)
                yield Prediction(name, task.classes[place], float(row[place]), row.tolist())
            else:
                report(
                    f"Cannot label {name}: the model's output is not finite. Its training may have diverged."
                )


def probability_columns(task: Task) -> list[str]:
    """A class may itself be called label, so its name alone would not do."""
    return [f"probability_{name}" for name in task.classes]


def _answer(probabilities: torch.Tensor, task: Task, threshold: Threshold | None) -> int:
    if not threshold:
        return int(probabilities.argmax())
    positive = task.classes.index(threshold.positive_class)
    return positive if probabilities[positive] >= threshold.probability else 1 - positive
