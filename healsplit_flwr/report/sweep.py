"""What the report of a sweep says."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from healsplit_flwr.config.attack_names import meanings
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.report.cells import read_cells
from healsplit_flwr.report.page import Chapter, Fact, Report, Section
from healsplit_flwr.runs.sweep import SweepFolder

_WIDEST_GAP = 10
_DETECTION = {
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
    "clients.attackers_caught": "attackers caught",
    "clients.honest_suspected": "honest suspected",
    "detection.precision": "precision",
    "detection.recall": "recall",
    "repairs.labels_changed": "labels corrected",
    "acceptance": "substitutes accepted",
    "attack_success_rate": "backdoor success",
}


def describe_sweep(sweep: SweepFolder) -> Report:
    finished = [cell for cell in sweep.cells() if cell.summary() is not None]
    if not finished:
        raise HealSplitError(f"No cell of {sweep.path} has finished, so there is nothing to report.")
    cells, usual = read_cells(finished)
    cells["acceptance"] = cells["substitutes.accepted"] / cells["substitutes.generated"].replace(0, np.nan)
    # Cells that differ only in what they measure are the same run, and count once.
    runs = cells.groupby(["setting", "strategy", "seed"], sort=False, as_index=False).first()
    groups = (100 * runs["accuracy"].astype(float)).groupby([runs["setting"], runs["strategy"]])
    order = {"index": cells["setting"].unique(), "columns": cells["strategy"].unique()}
    means, texts = (table.unstack().reindex(**order) for table in (groups.mean(), groups.apply(_spread)))
    best = means.max(axis=1).groupby(cells.groupby("setting")["dataset"].first()).transform("max")

    sections = [
        Section(
            "heat-map",
            "Strategies by attack",
            "Mean test accuracy in percent. The color is the gap to the best result on the same data set.",
            partial(_heat_map, means, best),
            span="whole",
        ),
        Section(
            "worst-case",
            "Each strategy's worst case",
            "Over the settings in which it ran.",
            table=_worst_cases(means),
        ),
        Section(
            "accuracy",
            "Accuracy",
            "In percent: the mean, the sample standard deviation over seeds and, in brackets, their number.",
            table=texts.astype(object).fillna("").reset_index(),
        ),
        Section("detection", "Detection", "Means over seeds, in percent.", table=_detection(runs)),
    ]
    left = [
        (cell.path.name, cell.failure() or "not run yet") for cell in sweep.cells() if cell not in finished
    ]
    if left:
        table = pd.DataFrame(left, columns=["cell", "cause"])
        sections.append(Section("unfinished", "Unfinished cells", "They count nowhere above.", table=table))
    lead = (
        "Unless a label says otherwise: " + ", ".join(f"{key} {value}" for key, value in usual.items()) + "."
    )
    if split := int((cells["camps.rounds"] > 0).sum()):
        lead += f" In {split} cells the clients split into camps; the report of each says how."
    if undefended := sum(bool((cell.summary() or {}).get("rounds_undefended")) for cell in finished):
        lead += f" In {undefended} cells, rounds with too few clients were averaged undefended."
    if legend := meanings(" ".join(cell.settings().attack for cell in finished)):
        lead += f" The attacks are {legend}."
    facts = [
        Fact("Cells finished", f"{len(finished)} of {len(sweep.cells())}"),
        Fact("Strategies", str(means.shape[1])),
        Fact("Settings", str(len(means))),
    ]
    return Report(f"Sweep {sweep.path.name}", lead, [Chapter("", "", facts, sections)], {"cells": cells})


def _spread(values: pd.Series) -> str:
    if not (count := values.count()):
        return ""
    return f"{values.mean():.2f} ± {values.std():.2f} ({count})" if count > 1 else f"{values.mean():.2f} (1)"


def _worst_cases(means: pd.DataFrame) -> pd.DataFrame:
    means = means.dropna(axis=1, how="all")
    gaps = means.rsub(means.max(axis=1), axis=0)
    columns = {
        "settings": means.count(),
        "lowest accuracy": means.min().map("{:.2f}".format),
        "under": means.idxmin(),
        "widest gap to the best": gaps.max().map("{:.2f}".format),
        "gap under": gaps.idxmax(),
    }
    return pd.DataFrame(columns).loc[gaps.max().sort_values(kind="stable").index].reset_index()


def _detection(cells: pd.DataFrame) -> pd.DataFrame:
    columns = [column for column in _DETECTION if column in cells]
    groups = cells.astype(dict.fromkeys(columns, float)).groupby(["setting", "strategy"], sort=False)
    table = (100 * groups[columns].mean()).rename(columns=_DETECTION).map("{:.1f}".format, na_action="ignore")
    for column in cells.filter(like="variance."):
        table[column.replace(".", " ")] = groups[column].mean().map("{:.3g}".format, na_action="ignore")
    return table.astype(object).fillna("").loc[list(cells["setting"].unique())].reset_index()


def _heat_map(means: pd.DataFrame, best: pd.Series, figure: Figure) -> None:
    margin = 0.07 * min(70, max(map(len, means.index)))
    figure.set_size_inches(margin + 1.3 + 0.55 * means.shape[1], 1.9 + 0.26 * len(means))
    axes, gaps = figure.subplots(), means.rsub(best, axis=0).to_numpy(float)
    image = axes.imshow(gaps, cmap="OrRd", vmin=0, vmax=_WIDEST_GAP, aspect="auto", interpolation="none")
    for (row, column), value in np.ndenumerate(means.to_numpy(float)):
        if not np.isnan(value):
            color = "white" if gaps[row, column] > 0.6 * _WIDEST_GAP else "black"
            axes.text(column, row, f"{value:.1f}", ha="center", va="center", color=color)
    axes.set_xticks(range(means.shape[1]), [name[-40:] for name in means.columns], rotation=40, ha="left")
    axes.set_yticks(range(len(means)), [name[:70] for name in means.index])
    axes.xaxis.tick_top()
    axes.spines[:].set_visible(False)
    figure.colorbar(image, label="points behind", extend="max", shrink=min(1, 14 / len(means)))
