"""A site's findings as one page, on which they are reviewed. It needs no server.

Its markup and script are Python, because Flower leaves other files out of an app's bundle.
"""

from collections import Counter
from collections.abc import Mapping

import jinja2

from healsplit_flwr.auditing.page.cards import cards
from healsplit_flwr.auditing.page.markup import MARKUP
from healsplit_flwr.auditing.page.script import SCRIPT
from healsplit_flwr.auditing.site_findings import SiteFindings, score_findings
from healsplit_flwr.auditing.twins import Twin
from healsplit_flwr.runs.findings import describe_scores, file_stem
from healsplit_flwr.support.spreadsheet import FORMULA

_PAIRS = 15


def render(sheet: SiteFindings, twins: Mapping[int, Twin], table_name: str) -> str:
    table, found, dataset = sheet.table, cards(sheet, twins), sheet.samples.dataset
    sizes = Counter(map(sheet.label, range(len(sheet.samples))))
    classes = {card["speaker"]: dataset.vocabularies[card["speaker"]].names for card in found}
    counts = table[table["issue"] == "label"].value_counts(["label", "suggested_label"]).head(_PAIRS)
    known, file = dataset.true_labels is not None, f"{file_stem(sheet.site)}-corrections.csv"
    return jinja2.Template(MARKUP, autoescape=True).render(
        site=sheet.site,
        found=len(table),
        samples=len(sheet.samples),
        table=table_name,
        truth=describe_scores(score_findings([sheet])) if known else "These are estimates: look first.",
        tested=any(card["split"] == "test" for card in found),
        pairs=[(given, other, count, count / sizes[given]) for (given, other), count in counts.items()],
        data={"file": file, "classes": [*classes.items()], "formula": FORMULA, "findings": found},
        script=SCRIPT,
    )
