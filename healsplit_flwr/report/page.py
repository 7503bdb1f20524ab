"""A report's parts, and how they become files."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import jinja2
import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from healsplit_flwr.report.tables import as_csv, as_latex, as_markdown
from healsplit_flwr.support.atomic import write_atomically

BLUE, ORANGE, GREEN, RED, GRAY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#555555"
_STYLE = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "font.size": 9,
    "svg.fonttype": "none",  # Text stays text, so a browser finds a font for any script.
}
_OTHER_SCRIPTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei", "Droid Sans Fallback")
"""A PDF holds its own glyphs. It takes them from whichever of these is installed."""
# The template is Python because Flower leaves HTML files out of an app's bundle.
_TEMPLATE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{{ report.title }}</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 1180px;
       margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; margin-bottom: .2rem; overflow-wrap: anywhere; }
h3 { font-size: 1.1rem; margin: 1.6rem 0 .1rem; }
p, dt { overflow-wrap: anywhere; color: #555; margin: .1rem 0 .6rem; }
dl { display: flex; flex-wrap: wrap; gap: .7rem; margin: 1.2rem 0; }
dl div { background: #f2f5f7; border-radius: 6px; padding: .6rem 1rem; }
dt { font-size: .85rem; margin: 0; } dd { font-size: 1.4rem; font-weight: 600; margin: 0; }
dd.note { font-size: .8rem; font-weight: 400; color: #555; }
.chapter { font-size: 1.3rem; margin-top: 2.6rem; padding-top: .8rem; border-top: 2px solid #1c1c1c; }
.warning { color: #1c1c1c; background: #fff4e0; border-left: 4px solid #e69f00; padding: .5rem .8rem; }
.parts { display: grid; grid-template-columns: repeat(6, minmax(0, 1fr)); gap: 0 2rem; }
section { grid-column: 1 / -1; } img { max-width: 100%; }
.scroll { overflow-x: auto; background: linear-gradient(#fff, #fff) right / 24px 100% no-repeat local,
          linear-gradient(to left, #0004, #0000) right / 14px 100% no-repeat; }  /* More follows. */
@media (min-width: 900px) {
  .half { grid-column: span 3; } .third { grid-column: span 2; }
  section { display: grid; grid-row: span 3; grid-template: subgrid / minmax(0, 1fr); align-items: start; }
}
@media (max-width: 899px) {
  .parts { gap: 0; } dl div { flex: 1 1 7rem; } .whole img { min-width: 760px; }
}
table { border-collapse: collapse; font-size: .85rem; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: .25rem .6rem; border-bottom: 1px solid #ddd; }
.short { white-space: nowrap; }
</style></head><body>
<h1>{{ report.title }}</h1><p>{{ report.lead }}</p>
{% for text in report.warnings %}<p class="warning">{{ text }}</p>{% endfor %}<main>
{% for chapter in report.chapters if chapter.facts or chapter.sections %}
{% if chapter.title %}<h2 class="chapter">{{ chapter.title }}</h2><p>{{ chapter.note }}</p>{% endif %}
{% if chapter.facts %}<dl>{% for fact in chapter.facts %}
<div><dt>{{ fact.name }}</dt><dd>{{ fact.value }}</dd><dd class="note">{{ fact.note }}</dd></div>
{% endfor %}</dl>{% endif %}<div class="parts">
{% for part in chapter.sections %}<section class="{{ part.span or ('half' if part.draw else 'whole') }}">
<h3>{{ part.title }}</h3><p>{{ part.note }}</p><div class="scroll">
{% if part.draw %}<img alt="{{ part.title }}" src="data:image/svg+xml;base64,{{ images[part.name] }}">
{% else %}<table><tr>{% for name in part.table.columns %}<th>{{ name }}</th>{% endfor %}</tr>
{% for row in part.table.to_numpy() %}<tr>{% for cell in row %}
<td{% if cell | string | length < 28 %} class="short"{% endif %}>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</table>{% endif %}</div></section>
{% endfor %}</div>{% endfor %}</main></body></html>
"""


@dataclass(frozen=True)
class Section:
    """A figure or a table of text. `name` is the stem of its files."""

    name: str
    title: str
    note: str
    draw: Callable[[Figure], None] | None = None
    table: pd.DataFrame | None = None
    span: Literal["", "third", "half", "whole"] = ""
    """Of a wide screen. By default a figure takes half, and a table the whole."""


class Fact(NamedTuple):
    name: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Chapter:
    title: str
    note: str
    facts: list[Fact]
    sections: list[Section]


@dataclass(frozen=True)
class Report:
    title: str
    lead: str
    chapters: list[Chapter]
    data: dict[str, pd.DataFrame] = field(default_factory=dict)
    """Unrounded numbers, written as CSV only."""
    warnings: Sequence[str] = ()


def draw_figures(report: Report, share: slice) -> dict[str, dict[str, bytes]]:
    """For the name of each figure in `share`, its file of each kind."""
    figures = [
        (part.name, part.draw) for chapter in report.chapters for part in chapter.sections if part.draw
    ]
    return {name: _render(draw) for name, draw in figures[share]}


def write_page(report: Report, folder: Path, drawn: Mapping[str, dict[str, bytes]]) -> Path:
    files = {f"{name}.csv": as_csv(table).encode() for name, table in report.data.items()}
    images = {}
    for section in (section for chapter in report.chapters for section in chapter.sections):
        if section.draw:
            figure = drawn.get(section.name) or _render(section.draw)
            files |= {f"{section.name}.{kind}": data for kind, data in figure.items()}
            images[section.name] = base64.b64encode(files[f"{section.name}.svg"]).decode()
        else:
            for kind, write in (("csv", as_csv), ("md", as_markdown), ("tex", as_latex)):
                files[f"{section.name}.{kind}"] = write(section.table).encode()
    template = jinja2.Template(_TEMPLATE, autoescape=True)
    files["report.html"] = template.render(report=report, images=images).encode()
    for name, content in files.items():
        write_atomically(folder / name, content)
    return folder / "report.html"


def _render(draw: Callable[[Figure], None]) -> dict[str, bytes]:
    buffers = {"svg": io.BytesIO(), "pdf": io.BytesIO()}
    fonts = ["sans-serif", *(name for name in _OTHER_SCRIPTS if name in fontManager.get_font_names())]
    with matplotlib.rc_context(_STYLE | {"font.family": fonts}), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(5.8, 3.3), layout="constrained")
        draw(figure)
        for kind, buffer in buffers.items():
            figure.savefig(buffer, format=kind)
            figure.set_layout_engine(None)  # The layout takes most of the time, and stays as it is.
    return {kind: buffer.getvalue() for kind, buffer in buffers.items()}
