"""One site's findings under its own names for samples and classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from healsplit_flwr.data.dataset import UNKNOWN, Subset
from healsplit_flwr.runs.findings import COLUMNS, label_scores
from healsplit_flwr.runs.folder import Line
from healsplit_flwr.support.issues import ISSUES
from healsplit_flwr.types import Findings


@dataclass(frozen=True)
class SiteFindings:
    site: str
    samples: Subset
    labels: np.ndarray
    """As the site sent them."""
    findings: Findings
    held_out: int = 0
    """So many of the last samples were judged without teaching anything."""

    def label(self, row: int) -> str:
        return self.samples.dataset.class_name(self.samples.indices[row], self.labels[row])

    @cached_property
    def table(self) -> pd.DataFrame:
        """Worst first. Its index is the row among the site's samples."""
        found, dataset = self.findings, self.samples.dataset
        rows, issues = found.rows.numpy(), np.array(ISSUES, object)[found.issues.numpy()]
        indices, prints = self.samples.indices[rows].tolist(), dataset.fingerprints
        columns = (
            [dataset.name(index) for index in indices],
            [self.label(row) for row in rows],
            issues,
            np.where(
                issues == "label",
                np.array([*map(dataset.class_name, indices, found.suggested.tolist())], object),
                "",
            ),
            found.scores.double().numpy(),
            [str(prints.of(index)) if prints else "" for index in indices],
        )
        table = pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)), index=rows)
        return table.sort_values("score", ascending=False, kind="stable").round({"score": 3})

    def tally(self, *, held_out: bool = False) -> dict[str, int]:
        """Of the samples whose true label is known: those that are wrong, reported, and both."""
        dataset, found = self.samples.dataset, self.findings
        true = (dataset.labels if dataset.true_labels is None else dataset.true_labels)[self.samples.indices]
        known = (true != UNKNOWN) & ((np.arange(len(true)) >= len(true) - self.held_out) == held_out)
        wrong, chosen = (true != self.labels) & known, found.issues == ISSUES.index("label")
        rows, suggested = found.rows[chosen].numpy(), found.suggested[chosen].numpy()
        return {
            "wrong": int(wrong.sum()),
            "reported": int(known[rows].sum()),
            "found": int(wrong[rows].sum()),
            "suggested": int((wrong[rows] & (suggested == true[rows])).sum()),
        }


def score_findings(sheets: Sequence[SiteFindings]) -> Line:
    """The held-out samples are counted apart, since no attack touches them and they may be labeled better."""
    scores = label_scores(sheet.tally() for sheet in sheets)
    if apart := [sheet.tally(held_out=True) for sheet in sheets if sheet.held_out]:
        scores["held_out"] = {
            key: sum(tally[key] for tally in apart) for key in ("wrong", "reported", "found")
        }
    return scores
