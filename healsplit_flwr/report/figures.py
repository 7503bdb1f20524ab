"""The figures of a run. `rounds` is metrics.jsonl with dotted columns, and `verdicts` is verdicts.jsonl."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from healsplit_flwr.report.page import BLUE, GRAY, GREEN, ORANGE, RED

_OUTCOMES = {"kept": "#cfe3ef", "repaired": BLUE, "healed": GREEN, "excluded": RED, "failed": "#222222"}
_MOST_LABELS = 40


def curves(rounds: pd.DataFrame, names: Mapping[str, str], unit: str, figure: Figure) -> None:
    """One line for each column in `names` that the run has."""
    axes = figure.subplots()
    for (column, label), color in zip(names.items(), (BLUE, ORANGE, GREEN, RED, GRAY), strict=False):
        if column in rounds and len(known := rounds[["round", column]].dropna()):
            axes.plot(known["round"], known[column], marker=".", color=color, label=label)
    axes.set(xlabel="round", ylabel=unit)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if unit == "share":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend(axes)


def confusion(counts: pd.DataFrame, figure: Figure) -> None:
    """Each row's shade is its share of that class."""
    values, step = counts.to_numpy(), -(-len(counts) // (_MOST_LABELS // 2))
    shares = values / values.sum(1, keepdims=True).clip(1)
    side = min(5, 1.8 + 0.35 * len(counts))
    figure.set_size_inches(side + 0.8, side)
    axes, names = figure.subplots(), [name[:20] for name in counts.index[::step]]
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    axes.set_xticks(range(0, len(counts), step), names, rotation=45, ha="right")
    axes.set_yticks(range(0, len(counts), step), names)
    axes.set(xlabel="predicted", ylabel="true")
    for row, column in np.argwhere(values) if step == 1 else ():
        color = "white" if shares[row, column] > 0.5 else "black"
        axes.text(
            column,
            row,
            values[row, column],
            ha="center",
            va="center",
            color=color,
            size=7 if len(counts) > 5 else 10,
        )


def verdict_map(verdicts: pd.DataFrame, figure: Figure) -> None:
    codes = verdicts.assign(code=verdicts["outcome"].map(list(_OUTCOMES).index))
    grid = codes.pivot(index="client", columns="round", values="code")
    attackers = set(verdicts.loc[verdicts["attacker"], "client"]) if "attacker" in verdicts else set()
    grid = grid.loc[sorted(grid.index, key=lambda name: name not in attackers)]
    figure.set_size_inches(11.8, min(7, 1.2 + 0.2 * len(grid)))
    axes, extent = figure.subplots(), (0.5, grid.shape[1] + 0.5, len(grid) - 0.5, -0.5)
    colors = ListedColormap(list(_OUTCOMES.values()))
    axes.imshow(
        grid,
        cmap=colors,
        vmin=-0.5,
        vmax=len(_OUTCOMES) - 0.5,
        aspect="auto",
        interpolation="none",
        extent=extent,
    )
    labels = [f"{name[:30]} (attacker)" if name in attackers else name[:30] for name in grid.index]
    step = -(-len(grid) // _MOST_LABELS)
    axes.set_yticks(range(0, len(grid), step), labels[::step])
    if step == 1:
        axes.hlines(np.arange(len(grid) - 1) + 0.5, *extent[:2], color="white")
    axes.set_xlabel("round")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    patches = [Patch(color=color, label=outcome) for outcome, color in _OUTCOMES.items()]
    figure.legend(handles=patches, loc="outside upper left", ncols=len(patches))


def tas_distribution(snapshot: Mapping[str, Any], figure: Figure) -> None:
    axes = figure.subplots()
    for kind, color in (("trusted", BLUE), ("suspect", RED)):
        if sum(counts := snapshot["tas"][kind]):
            edges = np.linspace(0, 1, len(counts) + 1)
            axes.stairs(counts, edges, fill=True, alpha=0.55, color=color, label=f"{kind} clients")
    axes.axvline(snapshot["threshold"], color=GRAY, linestyle="--", label="threshold")
    axes.set(xlabel="topological anomaly score", ylabel="samples", yscale="log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")
    legend(axes)


def smashed_view(points: Mapping[str, Sequence[Sequence[float]]], figure: Figure) -> None:
    axes = figure.subplots()
    for kind, color, marker in (("clean", BLUE, "."), ("flagged", RED, "x"), ("substituted", GREEN, "+")):
        if points.get(kind):
            x, y = np.transpose(points[kind])
            axes.scatter(x, y, s=14, color=color, marker=marker, alpha=0.6, linewidths=0.8, label=kind)
    axes.set(xlabel="first principal axis", ylabel="second principal axis")
    legend(axes)


def by_class(rounds: pd.DataFrame, classes: Sequence[str], figure: Figure) -> None:
    names = {"poisoned": "poisoned", "flagged": "flagged", "flagged_poisoned": "both"}
    totals = {
        label: np.sum(rounds[f"by_class.{key}"].tolist(), axis=0)
        for key, label in names.items()
        if f"by_class.{key}" in rounds
    }
    sent = np.sum(rounds["by_class.samples"].tolist(), axis=0).clip(min=1)
    axes, places, width = figure.subplots(), np.arange(len(sent)), 0.8 / len(totals)
    for number, ((label, counts), color) in enumerate(zip(totals.items(), (RED, BLUE, GREEN), strict=False)):
        axes.bar(places + (number + 0.5) * width - 0.4, counts / sent, width, color=color, label=label)
    if classes and len(classes) <= _MOST_LABELS:
        slanted = max(map(len, classes)) > 3
        labels = [name[:16] for name in classes]
        axes.set_xticks(places, labels, rotation=40 * slanted, ha="right" if slanted else "center")
    axes.set(xlabel="declared label", ylabel="of its samples", ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend(axes)


def legend(axes: Axes) -> None:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=5, columnspacing=1, borderaxespad=0.2)
