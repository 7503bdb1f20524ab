"""A site's findings as one page to look at."""

import base64
import io
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from healsplit_flwr.auditing.site_findings import SiteFindings
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.runs.findings import describe_scores, label_scores

_SHOWN = {"label": 240}
_SHOWN_OTHERWISE = 60
_PAIRS = 15
_THUMBNAIL, _LONGEST_TEXT = 112, 400
_SECTIONS = {
    "label": ("Wrong labels", "Each shows the label that it has, and the one that fits better."),
    "corrupt": ("Corrupt", "Blank, or noise."),
    "outlier": ("Outliers", "Unlike the samples of any class."),
    "duplicate": ("Duplicates", "The same or nearly the same is there again, at this site or at another."),
}
# The template is Python because Flower leaves HTML files out of an app's bundle.
_TEMPLATE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Findings of {{ site }}</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 1180px;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; margin-bottom: .2rem; } h2 { font-size: 1.1rem; margin: 1.8rem 0 .1rem; }
p { color: #555; margin: .1rem 0 .6rem; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: .2rem 1.5rem .2rem 0; border-bottom: 1px solid #ddd; }
section { display: grid; grid-template-columns: repeat(auto-fill, minmax(136px, 1fr)); gap: 1rem .7rem; }
figure { margin: 0; font-size: .85rem; } img { width: 100%; aspect-ratio: 1; border: 1px solid #ddd; }
q { display: block; background: #f2f5f7; padding: .4rem; white-space: pre-line; quotes: none; }
s { color: #a33; } b { color: #076; } small { display: block; color: #666; }
</style></head><body>
<h1>Findings of {{ site }}</h1>
<p>{{ "{:,}".format(found) }} of {{ "{:,}".format(samples) }} samples ({{ "{:.1%}".format(found / samples) }})
look wrong. {{ truth }}</p>
<p>{{ table }} lists them all. To act on them, add a column <i>accept</i> to it, put an x in the rows that you
agree with, and give that file to the next run as <i>corrections</i>. Your data is never changed.</p>
{% if pairs %}<h2>Labels that this site confuses</h2>
<table><tr><th>labeled</th><th>looks like</th><th>samples</th><th>of that label</th></tr>
{% for given, suggested, count, share in pairs %}<tr><td>{{ given }}</td><td>{{ suggested }}</td>
<td>{{ "{:,}".format(count) }}</td><td>{{ "{:.0%}".format(share) }}</td></tr>{% endfor %}</table>{% endif %}
{% for title, note, total, cards in sections %}<h2>{{ title }}: {{ "{:,}".format(total) }}</h2>
<p>{{ note }}{% if total > cards | length %} These are the worst {{ cards | length }}.{% endif %}</p><section>
{% for row, image, text in cards %}<figure>{% if image %}<img alt="" src="data:image/jpeg;base64,{{ image }}">
{% else %}<q>{{ text }}</q>{% endif %}<figcaption>
{% if row.suggested_label %}<s>{{ row.label }}</s> <b>{{ row.suggested_label }}</b>{% else %}{{ row.label }}
{% endif %}<small>score {{ "%.2f" | format(row.score) }}</small><small>{{ row.sample }}</small></figcaption>
</figure>{% endfor %}</section>{% endfor %}</body></html>
"""


def render(sheet: SiteFindings, table_name: str) -> str:
    table, samples = sheet.table, sheet.samples
    sections, show = [], kind_of(samples.dataset.task).show
    for issue, (title, note) in _SECTIONS.items():
        if len(own := table[table["issue"] == issue]):
            worst = own.head(_SHOWN.get(issue, _SHOWN_OTHERWISE)).itertuples()
            cards = [_card(row, show(samples.dataset.values[samples.indices[row.Index]])) for row in worst]
            sections.append((title, note, len(own), cards))
    classes = samples.dataset.task.classes
    sizes = dict(zip(classes, np.bincount(sheet.labels, minlength=len(classes)).tolist(), strict=True))
    counts = table[table["issue"] == "label"].value_counts(["label", "suggested_label"]).head(_PAIRS)
    known = samples.dataset.true_labels is not None
    return jinja2.Template(_TEMPLATE, autoescape=True).render(
        site=sheet.site,
        found=len(table),
        samples=len(samples),
        table=table_name,
        truth=describe_scores(label_scores([sheet.tally()])) if known else "These are estimates: look first.",
        pairs=[(given, other, count, count / sizes[given]) for (given, other), count in counts.items()],
        sections=sections,
    )


def _card(row: Any, shown: Image.Image | str) -> tuple[Any, str, str]:
    """The row, its thumbnail and its text."""
    if isinstance(shown, str):
        return row, "", shown[:_LONGEST_TEXT]
    buffer = io.BytesIO()
    shown.thumbnail((_THUMBNAIL, _THUMBNAIL))
    shown.save(buffer, "JPEG", quality=85)
    return row, base64.b64encode(buffer.getvalue()).decode(), ""
