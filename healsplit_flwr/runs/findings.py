"""What a run's summary says of its findings, and reading their tables back."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from healsplit_flwr.runs.folder import Line, RunFolder
from healsplit_flwr.support.issues import ISSUES

if TYPE_CHECKING:
    import pandas as pd

FINDINGS = "findings"
COPY = "findings.json"
"""Beside the folder of tables, which users edit."""
COLUMNS = ("sample", "label", "issue", "suggested_label", "score", "fingerprint")
_LABELS_NOT_JUDGED = {
    "unclear": "The labels cannot be judged: the classes overlap too much, or the samples are too few.",
    "withheld": "No label is reported as wrong, because nothing says which camp is right.",
}
_UNDERREPORTS = (
    "{site} may under-report {class!r}: {reported:,} of {samples:,} samples have that label, and the other "
    "sites' labels lead one to expect about {expected:,.0f}. Ask how it records the class: samples that "
    "differ in a way that the data does not show would look the same."
)
_MOST_NAMED = 8
UNKNOWN_TRUTH = "Which samples are really wrong is unknown, so the findings are not scored."


def file_stem(site: str) -> str:
    """A site's name comes from a user's table, and must not lead to another folder or another site's file."""
    return "".join(
        c if c.isalnum() or c in " _-" else f"%{ord(c):02X}" if c.isascii() else quote(c) for c in site
    )


def audit_summary(
    counts: Mapping[str, tuple[int, Sequence[int]]],
    rates: Mapping[str, Sequence[float]],
    synonyms: list[list[str]],
) -> Line:
    """From each site's number of samples and of each issue, and its rate of wrong labels with bounds."""
    sites = {
        name: {"samples": size, **dict(zip(ISSUES, issues, strict=True)), "share": sum(issues) / size}
        for name, (size, issues) in sorted(counts.items())
    }
    wrong = {
        name: dict(zip(("rate", "low", "high"), row, strict=True)) for name, row in sorted(rates.items())
    }
    return {
        "sites": sites,
        "labels": "judged" if rates else "unclear",
        "wrong_labels": wrong,
        "synonyms": synonyms,
    }


def underreporting(shortfalls: Iterable[Any], classes: Sequence[str]) -> Line:
    """The summary's part on the sites that give a class too rarely."""
    listed = [
        {"site": found.site, "class": classes[found.label], "samples": found.samples}
        | {"reported": found.reported, "expected": round(found.expected, 1)}
        for found in shortfalls
    ]
    return {"underreporting": listed}


def ranked_sites(sites: Mapping[str, Line]) -> list[str]:
    """First those with clearly more findings than the median site, worst first. The rest go by name."""
    usual = statistics.median_low(counts["share"] for counts in sites.values()) if sites else 0

    def stands_out(counts: Line) -> bool:
        share = (counts["share"] + usual) / 2
        return counts["share"] - usual > 3 * math.sqrt(2 * share * (1 - share) / counts["samples"])

    return sorted(sites, key=lambda name: (-sites[name]["share"] * stands_out(sites[name]), name))


def describe_rate(findings: Line, site: str) -> str:
    found = findings["wrong_labels"].get(site)
    return "{low:.0%} to {high:.0%}".format(**found) if found else ""


def findings_cautions(findings: Line) -> list[str]:
    texts = [
        f"No site has both {one!r} and {other!r}, and their samples look alike. They may be one class."
        for one, other in findings["synonyms"]
    ]
    short = findings.get("underreporting", [])
    texts += [_UNDERREPORTS.format(**found) for found in short[:_MOST_NAMED]]
    texts += [f"{len(short) - _MOST_NAMED} more such cases are in the summary."] * (len(short) > _MOST_NAMED)
    return texts + ([_LABELS_NOT_JUDGED[findings["labels"]]] if findings["labels"] != "judged" else [])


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
    labels, rest = "labels", ""
    if (apart := scores.get("held_out")) and any(apart.values()):
        labels = "training labels"
        rest = " Of the held-out labels {wrong:,} are wrong, {reported:,} are reported, and {found:,} both."
        rest = rest.format(**apart)
    if not scores["wrong"]:
        return f"No {labels[:-1]} is known to be wrong.{rest}"
    names = {"precision": "precision", "recall": "recall", "suggestions_right": "right suggestions"}
    figures = ", ".join(f"{name} {scores[key]:.1%}" for key, name in names.items() if key in scores)
    return f"Against the {scores['wrong']:,} {labels} known to be wrong: {figures}.{rest}"


def read_findings(run: Path) -> "pd.DataFrame":
    """All sites' findings as they were written, worst first."""
    import pandas as pd

    table = pd.DataFrame(RunFolder(run).read_json(COPY) or {}, columns=["site", *COLUMNS])
    table["fingerprint"] = table["fingerprint"].fillna("")
    return table.astype({"score": float}).sort_values(
        "score", ascending=False, kind="stable", ignore_index=True
    )
