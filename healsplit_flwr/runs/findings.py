"""What a run's summary says of its findings, and reading their tables back."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from healsplit_flwr.runs.folder import Line, RunFolder

if TYPE_CHECKING:
    import pandas as pd

FINDINGS = "findings"
COPY = "findings.json"
"""Beside the folder of tables, which users edit."""
COLUMNS = ("sample", "label", "issue", "suggested_label", "score")
UNKNOWN_TRUTH = "Which samples are really wrong is unknown, so the findings are not scored."


def file_stem(site: str) -> str:
    """A site's name comes from a user's table, and must not lead to another folder or another site's file."""
    return "".join(
        c if c.isalnum() or c in " _-" else f"%{ord(c):02X}" if c.isascii() else quote(c) for c in site
    )


def site_counts(samples: int, issues: Mapping[str, int]) -> Line:
    """`share` is the one figure for how dirty a site is."""
    return {"samples": samples, **issues, "share": sum(issues.values()) / samples}


def label_scores(tallies: Iterable[Mapping[str, int]]) -> Line:
    """Only the scores that are defined."""
    listed = list(tallies)
    wrong, reported, found, suggested = (
        sum(tally[key] for tally in listed) for key in ("wrong", "reported", "found", "suggested")
    )
    parts = {
        "precision": (found, reported),
        "recall": (found, wrong),
        "f1": (2 * found, wrong + reported),
        "suggestions_right": (suggested, found),
    }
    return {"wrong": wrong} | {key: part / whole for key, (part, whole) in parts.items() if whole}


def describe_scores(scores: Line | None) -> str:
    if scores is None:
        return UNKNOWN_TRUTH
    if not scores["wrong"]:
        return "No label is known to be wrong."
    names = {"precision": "precision", "recall": "recall", "suggestions_right": "right suggestions"}
    figures = ", ".join(f"{name} {scores[key]:.1%}" for key, name in names.items() if key in scores)
    return f"Against the {scores['wrong']:,} labels known to be wrong: {figures}."


def read_findings(run: Path) -> "pd.DataFrame":
    """All sites' findings as they were written, worst first."""
    import pandas as pd

    table = pd.DataFrame(RunFolder(run).read_json(COPY) or {}, columns=["site", *COLUMNS])
    return table.astype({"score": float}).sort_values(
        "score", ascending=False, kind="stable", ignore_index=True
    )
