"""What the terminal and the report say of rounds that did not go as a user would assume."""

import shlex
from collections.abc import Mapping
from typing import Any

from healsplit_flwr.config.server import MIN_CLIENTS
from healsplit_flwr.report.camps import describe_camps
from healsplit_flwr.runs.findings import findings_cautions
from healsplit_flwr.runs.folder import SCORES, RunFolder
from healsplit_flwr.runs.thresholds import Goal, current_choice

_MOST_NAMED = 8
NO_BETTER_THAN_CHANCE = "The model is no better than chance on the coordinator's validation data."


def is_overrun(summary: Mapping[str, Any]) -> bool:
    """Whether the run has probably followed a hostile majority."""
    return bool(summary["no_better_than_chance"] and summary["camps"]["rounds"])


def cautions(summary: Mapping[str, Any]) -> list[str]:
    texts = [describe_camps(summary)]
    if count := summary["rounds_undefended"]:
        texts.append(
            f"{count} of {summary['rounds']} rounds were averaged undefended: the defense needs "
            f"{MIN_CLIENTS} clients to finish, and two that it trusts. "
            f"To refuse a round with fewer, set min-clients to {MIN_CLIENTS}."
        )
    if count := summary["rounds_discarded"]:
        texts.append(f"{count} rounds trained nothing, because their average was unusable.")
    if changed := summary.get("changed_data"):
        holders = ["the coordinator"] * changed["here"] + changed["sites"]
        texts.append(
            f"The data{' of ' + ', '.join(holders) if changed['sites'] else ''} has changed since the run "
            "began. From then on, only samples that were held out all along have been scored."
        )
    texts += summary.get("privacy", {}).get("cautions", [])
    texts += findings_cautions(summary["findings"]) if summary.get("findings", {}).get("sites") else []
    return [text for text in texts if text]


def describe_privacy(summary: Mapping[str, Any]) -> str:
    if not (privacy := summary.get("privacy")):
        return ""
    text = "Sites sent only noised sums. None spent more than epsilon {epsilon:.2f}, at delta {delta:g}."
    noise = " The noise moves the accuracy by about {accuracy_noise:.1%}, and other scores by more." * bool(
        privacy["accuracy_noise"]
    )
    return (text + noise).format(**privacy)


def answer_cautions(folder: RunFolder, name: str) -> list[str]:
    """Of classes that the model never answers with, and of a threshold that it could not be given.

    `name` stands for the folder in a command, so that a page that is passed on need not show its path.
    """
    scores = folder.read_json(SCORES) or {"classes": [], "confusion": []}
    if current_choice(folder, scores):
        return []
    texts, rows = [], scores["confusion"]
    if goal := Goal.stored(folder):
        texts.append(f"The last model has no threshold: none has a {goal.score} of {goal.least:.1%}.")
    columns = zip(scores["classes"], rows, zip(*rows, strict=True), strict=True)
    if never := {label: sum(true) for label, true, answered in columns if any(true) and not any(answered)}:
        names = ", ".join(map(repr, list(never)[:_MOST_NAMED]))
        names += f" or {len(never) - _MOST_NAMED} more classes" * (len(never) > _MOST_NAMED)
        command = shlex.join(["healsplit", "threshold", name, "--sensitivity", "0.8"])
        texts.append(
            f"The model never predicts {names}, which {sum(never.values()):,} of the "
            f"{sum(map(sum, rows)):,} test samples belong to."
            + f" A threshold changes that, for example: {command}"
            * ("thresholds" in scores)
        )
    return texts
