"""The pictures of the README and of docs/results.md, as SVG."""

import io
from collections.abc import Callable

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from healsplit_flwr.report.page import BLUE, GRAY, ORANGE
from results.comparing import Score, scores
from results.measured import Measured
from results.tables import TABLES

_CASES = {
    "Every site: 40%\nshifted labels": ("dirty", "40% shifted labels"),
    "Every site: 40%\nrandom labels": ("dirty", "40% random labels"),
    "Every site:\n30% noise": ("dirty", "30% noise (`dp+sp`)"),
    "7 of 10 sites hostile,\n100 trusted samples": ("hostile", "7, `lp`"),
    "9 of 10 sites hostile,\n100 trusted samples": ("hostile", "9, `lp`"),
}
_BARS = {"HealSplit": BLUE, "FLTrust": ORANGE, "`fedavg-refit`": GRAY}
_WIDTH = 0.27


def _healing(axes: Axes, measured: Measured) -> None:
    cases = [
        {score.column.label: score.mean for score in scores(measured, TABLES[name], TABLES[name].row(label))}
        for name, label in _CASES.values()
    ]
    clean = Score.of(measured, TABLES["clean"].rows[0], TABLES["clean"].columns[0]).mean
    for place, (label, color) in enumerate(_BARS.items()):
        middles = [number + (place - 1) * _WIDTH for number in range(len(cases))]
        bars = axes.bar(middles, [case[label] for case in cases], _WIDTH, color=color, label=label.strip("`"))
        for middle, bar in zip(middles, bars, strict=True):
            inside = (height := bar.get_height()) > 15
            color = "white" if inside else "black"
            axes.text(middle, height - 9 if inside else height + 2, f"{height:.1f}", ha="center", color=color)
    axes.axhline(clean, color="black", linestyle=":", label=f"FedAvg on clean data: {clean:.1f}")
    axes.set_xticks(range(len(cases)), list(_CASES))
    axes.set(ylabel="Fashion-MNIST test accuracy, %", ylim=(0, 100))


def _epsilon(axes: Axes, measured: Measured) -> None:
    table = TABLES["epsilon"]
    for row, color in zip(table.rows, (ORANGE, BLUE, GRAY), strict=True):
        *noised, smashed = scores(measured, table, row)
        labels = [score.column.label for score in noised]
        axes.plot(labels, [score.mean for score in noised], "o-", color=color, label=row.label)
        lowest, highest = ([end(score.values) for score in noised] for end in (min, max))
        axes.fill_between(labels, lowest, highest, color=color, alpha=0.2, linewidth=0)
        if smashed.values:
            axes.axhline(smashed.mean, color=color, linestyle=":")
            axes.text(0, smashed.mean + 0.3, f"With smashed data: {smashed.mean:.1f}", color=color)
    axes.set(xlabel="Epsilon", ylabel="Test accuracy, %")


def _picture(plot: Callable[[Axes, Measured], None], height: float) -> Callable[[Measured], str]:
    def draw(measured: Measured) -> str:
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "healsplit", "font.size": 9}):
            figure = Figure((8, height), layout="constrained")
            plot(axes := figure.subplots(), measured)
            axes.spines[["top", "right"]].set_visible(False)
            figure.legend(loc="outside upper center", ncols=4, frameon=False)
            figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
        return text.getvalue()

    return draw


PICTURES = {"docs/healing.svg": _picture(_healing, 2.8), "docs/epsilon.svg": _picture(_epsilon, 4)}
