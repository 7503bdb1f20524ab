"""The text by which a finding names its sample, so that the sample is found again after it has moved."""

import re
from dataclasses import dataclass

import numpy as np

from healsplit_flwr.data.identity import Identity

# It begins with a letter, so that no spreadsheet takes it for a number or a date.
_FORM = re.compile(r"k([0-9a-f]{12})([0-9a-f]{4})([0-9a-f]{4})(?:-([1-9][0-9]{0,8})-([0-9]{1,9}))?")
_CONTENT, _SHORT = 16, 48
"""The bits that are dropped from the hash of the content, and from the two others."""


@dataclass(frozen=True)
class Fingerprint:
    content: int
    label: int
    place: int
    copy: int
    """Its number among the samples that are equal in the three above."""
    twins: int
    """How many samples had this content."""

    def __str__(self) -> str:
        copy = f"-{self.copy + 1}-{self.twins}" if self.twins > 1 else ""
        return f"k{self.content:012x}{self.label:04x}{self.place:04x}{copy}"

    @staticmethod
    def parse(text: str) -> "Fingerprint | None":
        if not (found := _FORM.fullmatch(text.lower())):
            return None
        content, label, place, copy, twins = found.groups("1")
        return Fingerprint(int(content, 16), int(label, 16), int(place, 16), int(copy) - 1, int(twins))


class Fingerprints:
    """Those of one data set."""

    def __init__(self, identity: Identity) -> None:
        self._identity, contents = identity, identity.contents >> np.uint64(_CONTENT)
        self._rows = np.lexsort((identity.copies, identity.places, contents))
        self._contents = contents[self._rows]

    def of(self, row: int) -> Fingerprint:
        known = self._identity
        content = int(known.contents[row]) >> _CONTENT
        label, place = int(known.labels[row]) >> _SHORT, int(known.places[row]) >> _SHORT
        return Fingerprint(content, label, place, int(known.copies[row]), len(self.twins(content)))

    def twins(self, content: int) -> np.ndarray:
        """The rows that have this content."""
        start, end = self._contents.searchsorted(np.array([content, content + 1], np.uint64))
        return self._rows[start:end]

    def copies(self, wanted: Fingerprint) -> np.ndarray:
        """The rows with that content and label, by their numbers. Only those at its place, if any are."""
        rows = self.twins(wanted.content)
        rows = rows[self._identity.labels[rows] >> np.uint64(_SHORT) == wanted.label]
        here = rows[self._identity.places[rows] >> np.uint64(_SHORT) == wanted.place]
        return here if len(here) else rows
