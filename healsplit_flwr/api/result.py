"""A finished run, as tables and a model."""

import warnings
from collections import OrderedDict
from dataclasses import asdict
from functools import cached_property
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from healsplit_flwr.api.value_types import TYPES, restored
from healsplit_flwr.data.cells import as_cell, as_text
from healsplit_flwr.errors import HealSplitError, printable
from healsplit_flwr.report.wording import headline
from healsplit_flwr.runs.breakdown import class_table, confusion_table, site_table
from healsplit_flwr.runs.findings import read_findings
from healsplit_flwr.runs.folder import METRICS, MODEL, SCORES, VERDICTS, RunFolder, best_file
from healsplit_flwr.runs.thresholds import current_choice

if TYPE_CHECKING:
    from torch import nn

    from healsplit_flwr.models import Halves
    from healsplit_flwr.types import Task

_OUTCOMES = ("kept", "repaired", "healed", "excluded", "failed")
_COUNTS = ["samples", "flagged", "relabeled"]


class RunResult:
    """Reads each part when it is first used, so the tables need neither torch nor a user's model code."""

    def __init__(self, folder: Path) -> None:
        self._run = RunFolder.open(folder)
        if (summary := self._run.summary()) is None:
            raise HealSplitError(
                f"{self._run.path} has not finished. Continue it with run(resume={str(self._run.path)!r}"
                f"{', deployment=...' if self._run.deployed else ''}). {self._run.failure()}".strip()
            )
        self.folder: Path = self._run.path
        self.summary: dict[str, Any] = summary

    def __repr__(self) -> str:
        return f"<RunResult {self.folder}: {headline(self.summary)} after round {self.summary['rounds']}>"

    @cached_property
    def rounds(self) -> pd.DataFrame:
        """A row for each round, with the keys of metrics.jsonl."""
        return pd.json_normalize(self._run.lines(METRICS)).set_index("round")

    @cached_property
    def sites(self) -> pd.DataFrame:
        """A row for each client that was ever invited, summed over its rounds."""
        verdicts = pd.DataFrame(self._run.lines(VERDICTS)).set_index("client")
        counts = verdicts[_COUNTS].assign(**{key: verdicts["outcome"] == key for key in _OUTCOMES})
        table = counts.groupby("client").sum()[[*_OUTCOMES, *_COUNTS]]
        reasons = verdicts["reason"][verdicts["outcome"] != "kept"].groupby("client").last()
        table["reason"] = reasons.reindex(table.index, fill_value="")
        if "attacker" in verdicts:
            table["attacker"] = verdicts["attacker"].groupby("client").any()
        if found := self.summary.get("findings"):
            table["dirty"] = pd.Series({name: counts["share"] for name, counts in found["sites"].items()})
        return table.join(scores) if len(scores := site_table(self._run)) else table

    @cached_property
    def findings(self) -> pd.DataFrame:
        """All sites' findings, worst first. Empty for a deployment, whose sites keep theirs."""
        return restored(read_findings(self.folder), self._run.read_json(TYPES) or {})

    @cached_property
    def classes(self) -> pd.DataFrame:
        """The last round's test scores, with a row for each class."""
        return class_table(self._run)

    @cached_property
    def confusion(self) -> pd.DataFrame:
        """The last round's test samples, by true class in rows and predicted class in columns."""
        return confusion_table(self._run)

    @cached_property
    def model(self) -> "nn.Module":
        """Both halves, in eval mode. It maps normalized images to logits."""
        return _joined(self._stored[0])

    @cached_property
    def best_model(self) -> "nn.Module":
        """The same, after the round that did best on validation data."""
        from healsplit_flwr.models.store import load_model

        return _joined(load_model(best_file(self.folder))[0])

    def compare(self, site: "str | PathLike[str] | None" = None, *, best: bool = False) -> pd.DataFrame:
        """Do what `healsplit compare` does. `attrs["overall"]` has the scores on all test samples."""
        from healsplit_flwr.comparing.comparison import compare

        found = compare(self.folder, site_file=Path(site).expanduser() if site else None, best=best)
        found.sites.attrs = {"overall": found.overall, "notes": found.notes}
        return found.sites

    def choose_threshold(
        self,
        *,
        sensitivity: float | None = None,
        precision: float | None = None,
        positive_class: object = None,
    ) -> dict[str, Any]:
        """Do what `healsplit threshold` does, and return `threshold`."""
        from healsplit_flwr.models.deciding import decide
        from healsplit_flwr.report.writing import write_report

        name = None if positive_class is None else as_text(as_cell(positive_class))
        for text in decide(self._run, sensitivity=sensitivity, precision=precision, positive_class=name)[1]:
            warnings.warn(text, stacklevel=2)
        write_report(self.folder)
        return self.threshold or {}

    @property
    def threshold(self) -> dict[str, Any] | None:
        """The last model's `positive_class` and `probability`, and its scores on `validation` and `test`."""
        if not (choice := current_choice(self._run, self._run.read_json(SCORES))):
            return None
        splits = {"validation": choice.validation, "test": choice.test}
        return asdict(choice.threshold) | {
            split: {name: rate.value for name, rate in rates.items()} for split, rates in splits.items()
        }

    def predict(
        self, data: "str | PathLike[str] | pd.DataFrame | np.ndarray", *, probabilities: bool = False
    ) -> pd.DataFrame:
        """Do what `healsplit predict` does, on a path or on data in the form that `run` takes."""
        from healsplit_flwr.api.in_memory import as_input
        from healsplit_flwr.models.predicting import predictions, probability_columns
        from healsplit_flwr.models.store import read_model

        def refuse(problem: str) -> None:
            raise HealSplitError(problem)

        def warn(warning: str) -> None:
            warnings.warn(printable(warning), stacklevel=2)

        with TemporaryDirectory() as scratch:
            path = (
                Path(data)
                if isinstance(data, str | PathLike)
                else as_input(data, self.task.kind, Path(scratch))
            )
            cut = read_model(self.folder / MODEL)[0].threshold
            found = predictions(self.folder, *self._stored, [path], threshold=cut, report=refuse, warn=warn)
            rows = [[*row[:3], *(row.probabilities if probabilities else ())] for row in found]
        more = probability_columns(self.task) if probabilities else []
        table = pd.DataFrame(rows, columns=["sample", "label", "confidence", *more]).set_index("sample")
        table = restored(table, self._run.read_json(TYPES) or {})
        if isinstance(data, str | PathLike):
            return table
        return table.set_axis(data.index if isinstance(data, pd.DataFrame) else range(len(table)))

    @property
    def task(self) -> "Task":
        """The class names, and the shape and normalization of the model's input."""
        return self._stored[1]

    @cached_property
    def _stored(self) -> "tuple[Halves, Task]":
        from healsplit_flwr.models.store import load_model

        return load_model(self.folder / MODEL)


def _joined(halves: "Halves") -> "nn.Module":
    from torch import nn

    return nn.Sequential(OrderedDict(client=halves.client, server=halves.server)).eval()
