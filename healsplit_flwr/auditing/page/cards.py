"""What the page knows of each finding, as JSON values."""

import base64
import hashlib
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from healsplit_flwr.auditing.site_findings import SiteFindings
from healsplit_flwr.auditing.twins import Twin
from healsplit_flwr.data.cells import as_text
from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.kinds.table import Frame

_LARGE, _SMALL, _MOST_LARGE = 160, 56, 3000
"""The side of a thumbnail. Only the worst findings get a large one, or the page would take long to open."""
_LONGEST_TEXT = 4000


def cards(sheet: SiteFindings, twins: Mapping[int, Twin]) -> list[dict[str, Any]]:
    """Worst first, but copies stay together. Those of one `group` are all the copies that there are."""
    dataset, found = sheet.samples.dataset, {}
    splits = np.full(len(dataset.labels), "", object)
    splits[dataset.validation], splits[dataset.test] = "validation", "test"

    def sample(owner: SiteFindings, row: int, rank: int) -> dict[str, Any]:
        index = int(owner.samples.indices[row])
        shown = _show(dataset, index, _LARGE if rank < _MOST_LARGE else _SMALL)
        return {"sample": dataset.name(index), "split": splits[index], **shown}

    for rank, (row, finding) in enumerate(sheet.table.to_dict("index").items()):
        found[row] = finding | sample(sheet, row, rank) | {"key": _key(sheet, finding)}
        found[row]["speaker"] = dataset.speaker(sheet.samples.indices[row])
        if twin := twins.get(row):
            found[row]["twin"] = sample(twin.sheet, twin.row, rank) | {
                "label": twin.sheet.label(twin.row),
                "site": "" if twin.sheet is sheet else twin.sheet.site,
            }
            # Two sites review apart, so both pages name the same keeper: who holds it out, or else the first.
            ours, theirs = found[row]["split"], found[row]["twin"]["split"]
            first = ours > theirs or (ours == theirs and sheet.site < twin.sheet.site)
            found[row]["keeper"] = first and twin.sheet is not sheet
    copies = DisjointSet(found)
    listed = {row: twin.row for row, twin in twins.items() if twin.sheet is sheet and twin.row in found}
    for row, other in listed.items():
        copies.merge(row, other)
    groups: dict[int, list[int]] = {}
    for row in found:
        groups.setdefault(copies[row], []).append(row)
    for number, rows in enumerate(groups.values()):
        rows.sort(key=lambda row: found[row]["split"])  # The copy to leave out is the one that is trained on.
        if len(rows) > 1 and all(row in listed for row in rows if row in twins):
            for row in rows:
                found[row]["group"] = number
    return [found[row] for rows in groups.values() for row in rows]


def _key(sheet: SiteFindings, finding: Mapping[str, Any]) -> str:
    """The browser keeps a choice under it, so that the choice outlasts the page when a run is repeated."""
    sample = finding["fingerprint"] or (finding["sample"], len(sheet.samples.dataset.labels))
    facts = repr((sheet.site, sample, finding["label"], finding["issue"]))
    return base64.b64encode(hashlib.sha256(facts.encode()).digest()[:9]).decode()


def _show(dataset: Dataset, index: int, side: int) -> dict[str, str]:
    if isinstance(frame := dataset.unarranged, Frame):  # The model's own view rounds, and hides rare values.
        lines = (f"{name}: {as_text(cells[index])}" for name, cells in frame.cells.items())
        return {"text": "\n".join(lines)[:_LONGEST_TEXT]}
    if isinstance(shown := kind_of(dataset.task).show(dataset.values[index]), str):
        return {"text": shown[:_LONGEST_TEXT]}
    buffer = io.BytesIO()
    shown.thumbnail((side, side))
    shown.save(buffer, "JPEG", quality=80, optimize=True)
    return {"image": base64.b64encode(buffer.getvalue()).decode()}
