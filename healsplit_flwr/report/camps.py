"""What the terminal and the report say of a federation that split into camps."""

from collections.abc import Mapping
from typing import Any

from healsplit_flwr.support.majority import has_majority

_MOST_NAMED = 10


def describe_camps(summary: Mapping[str, Any]) -> str:
    """An empty text if the clients never split."""
    split = summary["camps"]
    if not split["rounds"]:
        return ""
    camps = split["latest"]
    listed = "; ".join(
        ", ".join(camp[:_MOST_NAMED]) + (f" and {len(camp) - _MOST_NAMED} more" if camp[_MOST_NAMED:] else "")
        for camp in camps
    )
    course = (
        "The defense took the side of the first, because it is the majority, and not because it is right."
        if has_majority(camps)
        else "None is a majority, so the defense took no side, and the model learns from all of them."
    )
    return (
        f"In {split['rounds']} of {summary['rounds']} rounds the clients split into camps that give alike "
        f"samples different labels: {listed}. {course} To settle it, set defense.trust to root."
    )
