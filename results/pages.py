"""The generated parts of the pages. Each stands between `<!--NAME-->` and `<!--/-->`."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from pathlib import Path

from results.comparing import Score, best, lead, scores
from results.layout import Table
from results.measured import Measured
from results.pictures import PICTURES
from results.tables import CONTROLS, TABLES

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "README.md", ROOT / "docs/results.md"
_BLOCK = re.compile(r"<!--([\w-]+)-->\n.*?<!--/-->", re.DOTALL)
_HEADLINES = {
    "Fashion-MNIST: every site has 40% shifted labels": ("dirty", "40% shifted labels"),
    "Fashion-MNIST: 9 of 10 sites are hostile; 100 trusted samples": ("hostile", "9, `lp`"),
    "CIFAR-10N, 6,000 images: people got 42% of the labels wrong": ("pretrained", "CIFAR-10N, 6,000 images"),
    "The same: F1 of naming those files": ("findings", "CIFAR-10N, 6,000 images"),
    "Banking77 texts: 40% shifted labels": ("pretrained", "Banking77, 40% shifted labels"),
    "Clean clothing photos": ("pretrained", "Clothing"),
}


def write_pages(measured: Measured) -> None:
    for page in PAGES:
        page.write_text(filled(page.read_text(), measured))
    for name, draw in PICTURES.items():
        (ROOT / name).write_text(draw(measured))


def filled(page: str, measured: Measured) -> str:
    special = {"headline": _headline, "controls": _controls, "origin": _origin}

    def fill(block: re.Match[str]) -> str:
        name = block[1]
        text = special[name](measured) if name in special else _table(measured, TABLES[name])
        return f"<!--{name}-->\n\n{text}\n<!--/-->"

    return _BLOCK.sub(fill, page)


def _table(measured: Measured, table: Table) -> str:
    lines = []
    for row in table.rows:
        ours, *others = found = scores(measured, table, row)
        cells = [
            f"{score} ({paper:.1f})" if paper else score for score, paper in zip_longest(found, row.paper)
        ]
        lines.append([row.label, *cells, *([lead(ours, best(others))] if table.lead else [])])
    return _markdown([table.corner, *(c.label for c in table.columns), *(["Lead"] * table.lead)], lines)


def _controls(measured: Measured) -> str:
    lines = []
    for control in CONTROLS:
        whole, without = (Score.of(measured, control.case, side) for side in (control.whole, control.without))
        lines.append(
            [control.part, control.case.label, whole, control.without.label, without, lead(whole, without)]
        )
    return _markdown(["Part", "Case", "With", "Control", "Without", "Lead"], lines)


def _headline(measured: Measured) -> str:
    lines = []
    for case, (name, label) in _HEADLINES.items():
        ours, *others = scores(measured, TABLES[name], TABLES[name].row(label))
        rival = best(others)
        assert rival
        lines.append([case, ours, f"{rival} ({rival.column.label})", lead(ours, rival)])
    return _markdown(["Case", "HealSplit", "The strongest control", "Lead"], lines)


def _origin(measured: Measured) -> str:
    counts = Counter((row["commit"], row["processor"]) for row in measured.values())
    return "".join(
        f"- {count} rows: commit `{commit}`, {processor}.\n"
        for (commit, processor), count in counts.most_common()
    )


def _markdown(header: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    head, *body = (
        f"| {' | '.join(map(str, cells))} |\n".replace("|  |", "| |") for cells in (header, *lines)
    )
    return "".join([head, "|---" * len(header), "|\n", *body])
