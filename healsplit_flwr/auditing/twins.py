"""Which sample a duplicate is a copy of. Only those who hold both samples can tell."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from healsplit_flwr.auditing.duplicates import closest_copies
from healsplit_flwr.auditing.site_findings import SiteFindings
from healsplit_flwr.support.issues import ISSUES


class Twin(NamedTuple):
    sheet: SiteFindings
    row: int


def find_twins(sheets: Sequence[SiteFindings]) -> list[dict[int, Twin]]:
    """For each sheet, by the duplicate's row. One whose copy is in none of the `sheets` has no twin."""
    twins: list[dict[int, Twin]] = [{} for _ in sheets]
    asked = [s.findings.rows[s.findings.issues == ISSUES.index("duplicate")] for s in sheets]
    if not any(map(len, asked)):
        return twins
    places = [(number, row) for number, sheet in enumerate(sheets) for row in range(len(sheet.samples))]
    starts = torch.tensor([0, *(len(sheet.samples) for sheet in sheets)]).cumsum(0)
    words = torch.cat([sheet.samples.sketches()[:, :-1] for sheet in sheets])
    rows = torch.cat([own + start for own, start in zip(asked, starts, strict=False)])
    for one, other in closest_copies(words, rows).items():
        (number, row), (holder, its_row) = places[one], places[other]
        twins[number][row] = Twin(sheets[holder], its_row)
    return twins
