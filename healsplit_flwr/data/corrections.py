"""The findings that a user has accepted, applied to the loaded samples. No file of the data is changed."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from healsplit_flwr.data.accepted import Accepted, read_accepted
from healsplit_flwr.data.copies import last_copies
from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.data.fingerprints import Fingerprint, Fingerprints
from healsplit_flwr.data.identity import Identity
from healsplit_flwr.data.naming import Vocabulary
from healsplit_flwr.data.source import first_few

_LEFT_OUT = -1
_Reading = Callable[[], Identity | None]


class _Stale(Exception):
    """Why a finding no longer matches the data."""


def corrected(dataset: Dataset, path: Path, other_reading: _Reading, *, test_too: bool) -> Dataset:
    """Apply all accepted findings, or refuse if any of them no longer matches its sample.

    `other_reading` gives the same rows under other settings, and is asked only for a content that is missing.
    """
    accepted, finder = read_accepted(path), _Finder(dataset, other_reading)
    decided: dict[int, int] = {}
    duplicates: set[int] = set()
    stale: list[tuple[Accepted, _Stale]] = []
    for row in accepted:
        try:
            label = _new_label(row, finder.vocabulary(row))
            if decided.setdefault(index := finder.find(row, label), label) != label:
                raise row.error(f"{row.sample!r} is accepted twice, in different ways. Remove one mark")
            if row.issue == "duplicate":
                duplicates.add(index)
        except _Stale as cause:
            stale.append((row, cause))
    if stale:
        raise _refusal(stale, len(accepted))
    spared = set() if test_too else decided.keys() & set(dataset.test.tolist())
    dropped = {index for index, label in decided.items() if label == _LEFT_OUT} - spared
    last = last_copies(dataset, sorted(dropped & duplicates), dropped - duplicates)
    dropped -= {*last}
    changed = {index: label for index, label in decided.items() if label != _LEFT_OUT and index not in spared}
    labels = dataset.labels.copy()
    labels[list(changed)] = list(changed.values())
    relabeled = np.count_nonzero(labels != dataset.labels)
    notes = [f"The corrections relabel {relabeled:,} samples, and leave out {len(dropped):,}."]
    if last:
        names = first_few(repr(dataset.name(index)) for index in last)
        notes[0] += f" Where all copies of a sample are accepted, one stays: {names}."
    if spared:
        notes[0] += (
            f" The {len(spared):,} among the test samples are not applied, so that the score compares with "
            "that of a run without corrections. To apply them, set correct-test to true."
        )
    if dataset.identity and not dataset.identity.named and not all(row.fingerprint for row in accepted):
        notes.append(
            "Corrections without a fingerprint go by position, and only their labels can be checked. "
            "If rows have moved since they were found, audit the data again."
        )
    return replace(dataset.without([*dropped]), labels=labels, notes=(*dataset.notes, *notes))


class _Finder:
    """From an accepted finding to the row at which its sample stands now."""

    def __init__(self, dataset: Dataset, other_reading: _Reading) -> None:
        self._other_reading = other_reading
        self._dataset, self._named = dataset, bool(dataset.identity and dataset.identity.named)

    @cached_property
    def _rows(self) -> dict[str, list[int]]:
        """By name. A DataFrame's index may repeat."""
        rows: dict[str, list[int]] = {}
        for index in range(len(self._dataset.labels)):
            rows.setdefault(_spelled(self._dataset.name(index)), []).append(index)
        return rows

    @cached_property
    def _other_prints(self) -> Fingerprints | None:
        return Fingerprints(identity) if (identity := self._other_reading()) else None

    def vocabulary(self, row: Accepted) -> Vocabulary:
        """That of the site which holds the row's sample."""
        if len(known := self._dataset.vocabularies) == 1:
            return known[""]
        rows = self._rows.get(_spelled(row.sample), [])
        if row.fingerprint and (prints := self._prints(row.fingerprint)):
            twins = prints.twins(row.fingerprint.content)
            rows = [*prints.copies(row.fingerprint)] or [r for r in rows if r in twins] or [*twins]
        if not rows:
            raise _Stale(f"the sample {row.sample!r} has been changed or removed since it was found")
        return known[self._dataset.speaker(rows[0])]

    def _prints(self, wanted: Fingerprint) -> Fingerprints | None:
        prints = self._dataset.fingerprints
        return self._other_prints or prints if prints and not len(prints.twins(wanted.content)) else prints

    def find(self, row: Accepted, label: int) -> int:
        if row.fingerprint and (prints := self._prints(row.fingerprint)):
            return self._by_fingerprint(row, row.fingerprint, prints, label)
        if row.fingerprint or _spelled(row.sample) not in self._rows:
            raise _Stale(f"the data has no sample {row.sample!r}")
        index, *others = self._rows[_spelled(row.sample)]
        if others:
            raise _Stale(f"several samples are named {row.sample!r}, and the row has no fingerprint")
        own = self._dataset.labels[index]
        # A named sample may have been mended by hand. At a mere position, that is as likely another sample.
        expected = (_class_of(row.label, self.vocabulary(row).meanings), label if self._named else None)
        if row.label and self._dataset.identity and own not in expected:
            name = self._dataset.class_name(index, own)
            raise _Stale(f"the sample {row.sample!r} has the label {name!r}, and not {row.label!r}")
        return index

    def _by_fingerprint(self, row: Accepted, wanted: Fingerprint, prints: Fingerprints, label: int) -> int:
        if not len(twins := prints.twins(wanted.content)):
            raise _Stale(f"the sample {row.sample!r} has been changed or removed since it was found")
        if row.issue == "duplicate" and label == _LEFT_OUT and len(twins) < wanted.twins:
            raise _Stale(f"a copy of the sample {row.sample!r} has been removed since it was found")
        copies, labels = prints.copies(wanted), self._dataset.labels
        mended = twins[labels[twins] == label]
        for index in self._rows.get(_spelled(row.sample), ()) if self._named else ():
            if index in copies or index in mended:
                return index
            if index in twins:
                copies = mended = twins[:0]
        if wanted.copy < len(copies):
            return int(copies[wanted.copy])
        if len(mended):
            return int(mended[0])
        raise _Stale(f"the sample {row.sample!r} has been relabeled or removed since it was found")


def _refusal(stale: Sequence[tuple[Accepted, _Stale]], total: int) -> Exception:
    (row, cause), others = stale[0], first_few((repr(row.sample) for row, _ in stale[1:]), 20)
    if not others:
        return row.error(f"{cause}. Remove the row or its mark")
    return row.error(
        f"{cause}. In all, {len(stale):,} of the {total:,} accepted findings no longer match the data. "
        f"The others are {others}. Remove their marks, or audit the data again"
        + ". Adding, renaming or dropping a column changes every row of a table"
        * (len(stale) == total)
    )


def _new_label(row: Accepted, known: Vocabulary) -> int:
    """A suggestion counts under any issue, so that a user can keep an outlier by naming its class."""
    if row.issue != "label" and not row.suggested:
        return _LEFT_OUT
    if (label := _class_of(row.suggested, known.meanings)) is None:
        raise row.error(
            f"the suggested label {row.suggested!r} is not a class. They are {first_few(known.names, 20)}"
        )
    return label


def _class_of(written: str, meanings: Mapping[str, int]) -> int | None:
    """A spreadsheet turns `true` into `TRUE` and `01` into `1`, which is harmless if only one class fits."""
    if (written := unicodedata.normalize("NFC", written)) in meanings:
        return meanings[written]
    alike = {number for name, number in meanings.items() if _meaning(name) == _meaning(written)}
    return alike.pop() if len(alike) == 1 else None


def _meaning(label: str) -> object:
    try:
        return float(label.replace(",", "."))
    except ValueError:
        return label.casefold()


def _spelled(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\\", "/")).strip()
