"""What a sample is known by, wherever it stands in its file or folder.

Everything here is a 64-bit hash. Stored runs and accepted findings rest on these values, so they must never
change.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from healsplit_flwr.data.cache import cached_folder, fingerprint, map_array
from healsplit_flwr.data.kinds.table import Frame
from healsplit_flwr.data.source import Catalog, Loaded, Packed
from healsplit_flwr.support.seeding import derive_seed


@dataclass(frozen=True, eq=False)
class Identity:
    """One value for each readable sample."""

    contents: np.ndarray
    """Of a file's bytes, a text, or a row's values. The label is no part of it."""
    labels: np.ndarray
    """Of the label as the data has it, before any correction."""
    places: np.ndarray
    """Of the site, the group and the split that the data gives it."""
    copies: np.ndarray
    """Counts from 0 among the samples that are equal in all of the above."""
    named: bool
    """Whether a sample's name is a path or an id, and not merely its position."""
    groups: np.ndarray
    """Of its patient or other group, in any letter case. It is 0 for none."""


def identify(catalog: Catalog, readable: np.ndarray, *, has_ids: bool) -> Identity | None:
    """None for a benchmark that comes as one array, in which a sample never moves."""
    if isinstance(samples := catalog.images, Packed):
        return None
    count = len(catalog.labels)
    contents = (_of_values(samples.values) if isinstance(samples, Loaded) else _of_files(samples))[readable]
    labels, *where = (
        of_texts(column or [""] * count)[readable]
        for column in (catalog.written or catalog.labels, catalog.sites, catalog.groups, catalog.splits)
    )
    places, names = mixed(*where), [catalog.names[row] for row in readable.tolist()] if catalog.names else []
    copies = _number_copies(mixed(contents, labels, places), names)
    groups = np.array([group.casefold() for group in catalog.groups or [""] * count], object)[readable]
    named = has_ids or not isinstance(samples, Loaded)
    return Identity(contents, labels, places, copies, named, of_texts(groups.tolist()) * (groups != ""))


def exact_keys(identity: Identity, values: Any, readable: np.ndarray) -> np.ndarray:
    """Keys by which only samples that are written exactly alike are copies, and may swap their numbers.

    The rows 01 and 1 have equal contents, and yet a layout can tell them apart.
    """
    written = np.zeros(len(readable), np.uint64)
    for name, cells in values.cells.items() if isinstance(values, Frame) else ():
        hashes = mixed(of_texts([name]), of_texts([*map(repr, cells.tolist())]))
        written += (hashes * (values.columns[name] != ""))[readable]
    alike = mixed(identity.contents, written, identity.labels, identity.places)
    return mixed(alike, ranks_within(alike, np.arange(len(alike))))


def split_keys(identity: Identity, keys: np.ndarray, *, by_content: bool | np.ndarray) -> np.ndarray:
    """Samples with equal keys go to one split: a group's, and with `by_content` the copies of one sample."""
    own = np.where(by_content, mixed(identity.contents, 0), keys)
    return np.where(identity.groups, identity.groups, own)


def draws(keys: np.ndarray, *seed: object) -> np.ndarray:
    """A uniform number in [0, 1) for each key, which no other key has any part in."""
    return (mixed(keys, derive_seed(*seed)) >> np.uint64(11)) / 2.0**53


def mixed(*parts: np.ndarray | int) -> np.ndarray:
    """Hash whole numbers, element by element, with the output function of SplitMix64."""
    state = np.zeros(1, np.uint64)
    for part in parts:
        state = (state ^ np.asarray(part).astype(np.uint64)) + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return state


def of_bytes(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def of_texts(texts: Sequence[str]) -> np.ndarray:
    known = {text: of_bytes(text.encode(errors="backslashreplace")) for text in set(texts)}
    return _array(known[text] for text in texts)


def ranks_within(groups: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Number the members of each group from 0, by rising `order`."""
    rows = np.lexsort((order, groups))
    ranks = np.empty(len(rows), np.int64)
    ranks[rows] = np.arange(len(rows)) - np.searchsorted(groups[rows], groups[rows])
    return ranks


def _number_copies(alike: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Copies go by their names, so that a path or an index keeps its number when rows are sorted."""
    order = np.arange(len(alike))
    if names:
        rows = np.flatnonzero(np.isin(alike, alike[ranks_within(alike, order) > 0])).tolist()
        order[sorted(rows, key=lambda row: (len(names[row]), names[row]))] = rows
    return ranks_within(alike, order)


def _of_values(values: Any) -> np.ndarray:
    if isinstance(values, Frame):
        return of_rows(values)
    if isinstance(values, np.ndarray):  # Texts, whose padding is no part of them.
        return _array(of_bytes(sample.tobytes().rstrip(b"\0")) for sample in values)
    return _array(values.contents)


def of_rows(frame: Frame) -> np.ndarray:
    """A sum over the filled cells, so neither the order of the columns nor an empty one counts."""
    total = np.zeros(frame.size, np.uint64)
    for name, cells in frame.columns.items():
        if cells.dtype == object:
            # One odd cell can make texts of a column of numbers, which must not change the other rows.
            texts = cells.tolist()
            parsed = {text: _as_number(text) for text in set(texts)}
            numbers = np.array([parsed[text] for text in texts])
            hashes, filled = np.where(np.isnan(numbers), of_texts(texts), _of_numbers(numbers)), cells != ""
        else:
            hashes, filled = _of_numbers(cells.astype(np.float64)), ~np.isnan(cells)
        total += mixed(of_texts([name]), hashes) * filled
    return total


def _of_numbers(numbers: np.ndarray) -> np.ndarray:
    """A fraction counts with the precision that the model sees, since formats differ in its last digits."""
    with np.errstate(over="ignore"):
        rounded = np.where(numbers == np.round(numbers), numbers, numbers.astype(np.float32))
    return (rounded + 0.0).view(np.uint64)  # The sum turns -0.0 into 0.0.


def _as_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def _of_files(files: Sequence[Path]) -> np.ndarray:
    """Of the bytes and not the pixels, because an audit and a run decode an image at different sizes."""

    def read(path: Path) -> int:
        try:
            with path.open("rb") as file:
                return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8])
        except (OSError, ValueError):  # Decoding reports it.
            return 0

    def fill(folder: Path) -> None:
        np.save(folder / "contents.npy", _array(map(read, files)))

    return np.array(map_array(cached_folder(fingerprint(files, "contents"), fill) / "contents.npy"))


def _array(hashes: Iterable[int]) -> np.ndarray:
    return np.fromiter(hashes, np.uint64)
