"""A comparison, as the terminal shows it."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from healsplit_flwr.comparing.comparison import ALONE, JOINT, POOLED, Comparison
from healsplit_flwr.errors import printable
from healsplit_flwr.report.wording import label_of, number


def tell(found: Comparison) -> list[str]:
    rows: list[tuple[str, Any]] = [(printable(name), row) for name, row in found.sites.iterrows()]
    rows += [("All sites", found.overall)] * bool(found.overall)
    models = [key for key in (ALONE, JOINT, *POOLED) if f"{key}_log_loss" in found.sites]
    titles = [key.replace("_", " ").capitalize() for key in models]

    def scores(row: Mapping[str, Any], score: str) -> list[str]:
        values: list[Any] = [row.get(f"{key}_{score}") for key in models]
        return ["" if pd.isna(value) else number(score, value) for value in values]

    first = [[label_of(found.measure), *titles, "Gain by joining (95% interval)"]]
    second = [["Log loss", *titles, "Training samples", "Test samples", "Best model alone"]]
    for name, row in rows:
        gain = _gain(row, found.measure) if "gain" in row else ""
        alone = "" if pd.isna(model := row.get("alone_model")) else model
        first.append([name, *scores(row, found.measure), gain])
        second.append([name, *scores(row, "log_loss"), f"{row['train']:,}", f"{row['test']:,}", alone])
    return [*_aligned(first), "", *_aligned(second), "", "A lower log loss is better.", *found.notes]


def _gain(row: Mapping[str, Any], measure: str) -> str:
    if pd.isna(row["gain"]):
        return "too few test samples to say"
    gain, low, high = (
        format(row[key], "+.3f" if measure == "auc" else "+.1%") for key in ("gain", "gain_low", "gain_high")
    )
    verdict = "gains" if row["gain_low"] > 0 else "better off alone" if row["gain_high"] < 0 else "unclear"
    return f"{gain} ({low} to {high}): {verdict}"


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
