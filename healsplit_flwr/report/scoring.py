"""The part of a run's report that says how good the model is."""

from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from healsplit_flwr.report import figures
from healsplit_flwr.report.page import BLUE, GRAY, RED, Fact, Section
from healsplit_flwr.report.wording import (
    interval,
    label_of,
    number,
    ordered_scores,
    percent,
    rates_in_words,
    with_interval,
)
from healsplit_flwr.runs.breakdown import class_table, confusion_table
from healsplit_flwr.runs.decisions import share
from healsplit_flwr.runs.folder import SCORES, Line, RunFolder
from healsplit_flwr.runs.thresholds import Choice, current_choice

_SQUARE = (3.8, 3.5)


def score_facts(summary: Line) -> list[Fact]:
    notes = {"accuracy": f"majority class alone: {percent(summary.get('majority_rate'))}"}
    return [
        Fact(label_of(key), number(key, summary[key]), notes.get(key) or interval(key, summary))
        for key in ordered_scores(summary)
    ]


def score_sections(folder: RunFolder, latest: Line) -> list[Section]:
    """`latest` has the scores of the last scored round."""
    if not (confusion := confusion_table(folder)).to_numpy().any():
        return []
    scores = folder.read_json(SCORES) or {}
    choice, sections = current_choice(folder, scores), []
    if choice:
        sections.append(_threshold(choice))
    if scores["sites"]:
        sections.append(_by_site(scores["sites"], ordered_scores(latest)))
    sections += _curves(scores.get("curves", {}), latest.get("positive_class"), confusion, choice)
    note = (
        "Each test sample counts under its likeliest class" + ", whatever the threshold" * bool(choice) + "."
    )
    table = class_table(folder)
    shares = table.drop(columns="test_samples").map(lambda value: "" if pd.isna(value) else percent(value))
    shown = shares.assign(**{"test samples": table["test_samples"]}).reset_index()
    return [
        *sections,
        Section("confusion", "Confusion matrix", note, partial(figures.confusion, confusion)),
        Section("by-class", "Scores by class", note, table=shown, span="half"),
    ]


def _threshold(choice: Choice) -> Section:
    cut, splits = choice.threshold, {"validation": choice.validation, "test": choice.test}
    rows = [{"samples": split} | rates_in_words(rates) for split, rates in splits.items() if rates]
    note = (
        f"The model answers {cut.positive_class!r} from a probability of {cut.probability}. That was chosen "
        "on the validation samples, so judge it by the test samples."
    )
    return Section("threshold", "At the threshold", note, table=pd.DataFrame(rows).fillna(""))


def _by_site(sites: dict[str, Line], keys: list[str]) -> Section:
    keys = [key for key in keys if any(own.get(key) is not None for own in sites.values())]
    rows = [
        {"client": name, "test samples": own["test_samples"]}
        | {label_of(key): with_interval(key, own) for key in keys}
        for name, own in sites.items()
    ]
    gaps = any("" in row.values() for row in rows)
    note = "The joint model on each site's test samples."
    note += " A score is left out where the samples are too few for it, or to keep them private." * gaps
    return Section("by-site", "Scores by site", note, table=pd.DataFrame(rows))


def _curves(
    curves: Line, positive: str | None, confusion: pd.DataFrame, choice: Choice | None
) -> list[Section]:
    sizes, sections = confusion.sum(axis=1), []
    if "roc" in curves:
        base = (sizes[positive] if positive else sizes[sizes > 0].mean()) / sizes.sum()
        sought = f"the samples of {positive!r}" if positive else "a class, on average,"
        rates = choice.test if choice and choice.threshold.positive_class == positive else {}
        at = {name: rate.value for name, rate in rates.items()} if "precision" in rates else {}
        point = at and (1 - at["specificity"], at["sensitivity"])
        draw = partial(
            _curve, curves["roc"], (0, 1), point, "false alarms (1 - specificity)", "found (sensitivity)"
        )
        note = f"How much of {sought} is found for each rate of false alarms. The area is the AUC."
        sections.append(Section("roc", "ROC curve", note, draw, span="third"))
        point = at and (at["sensitivity"], at["precision"])
        draw = partial(
            _curve,
            curves["precision_recall"],
            (base, base),
            point,
            "found (sensitivity)",
            "precision",
            steps=True,
        )
        note = f"How many alarms are right, as more of {sought} is found."
        sections.append(Section("precision-recall", "Precision and recall", note, draw, span="third"))
    if curves.get("reliability", [[]])[0]:
        claim = f"probability of {positive!r}" if positive else "probability of its answer"
        note = f"Test samples in groups, by the model's {claim}. On the diagonal it is trustworthy."
        draw = partial(_reliability, *curves["reliability"])
        sections.append(Section("reliability", "Reliability", note, draw, span="third"))
    return sections


def _curve(
    curve: list[list[float]],
    chance: tuple[float, float],
    point: Any,
    x: str,
    y: str,
    figure: Figure,
    *,
    steps: bool = False,
) -> None:
    axes = _square(figure, x, y, 1)
    axes.plot(*curve, color=BLUE, drawstyle="steps-pre" if steps else "default", label="model")
    axes.plot((0, 1), chance, color=GRAY, linestyle=":", label="guessing")
    if point:
        axes.plot(*point, "o", color=RED, label="threshold")
    figures.legend(axes)


def _reliability(claimed: list[float], true: list[float], sizes: list[int], figure: Figure) -> None:
    ends = pd.DataFrame([share(value, size) for value, size in zip(true, sizes, strict=True)])
    top = min(1, 1.1 * max(*claimed, *ends["high"]))  # A rare outcome would crowd into a corner.
    axes = _square(figure, "predicted", "observed", top)
    axes.vlines(claimed, ends["low"], ends["high"], color=BLUE, alpha=0.4)
    axes.plot(claimed, true, "o-", color=BLUE, markersize=4, label="model")
    axes.plot((0, top), (0, top), color=GRAY, linestyle=":", label="perfect")
    figures.legend(axes)


def _square(figure: Figure, x: str, y: str, top: float) -> Any:
    figure.set_size_inches(*_SQUARE)
    axes, limits = figure.subplots(), (-0.02 * top, 1.02 * top)
    axes.set(xlabel=x, ylabel=y, xlim=limits, ylim=limits)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return axes
