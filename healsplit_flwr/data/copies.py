"""Leaving out duplicates without losing the sample itself."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.data.identity import of_rows, of_texts
from healsplit_flwr.data.kinds.table import Frame
from healsplit_flwr.data.kinds.text import as_text, plain
from healsplit_flwr.support.sketches import COPY_DISTANCE, RIVALS, bits_of, copy_bar


def last_copies(dataset: Dataset, duplicates: Sequence[int], gone: Collection[int]) -> list[int]:
    """Those `duplicates` that must stay, since all their copies are among them or `gone`.

    A held-out copy stays before one that is trained on. If the data holds no copy, another site does.
    """
    if not duplicates:
        return []
    present = np.ones(len(dataset.labels), bool)
    present[list(gone)] = False
    rows, last = np.array(duplicates), []
    rows = rows[np.argsort(~np.isin(rows, dataset.train), kind="stable")]
    for row, copies in zip(rows.tolist(), _copies(dataset, rows), strict=True):
        present[row] = False
        if len(copies) > 1 and not present[copies].any():
            present[row] = True
            last.append(row)
    return last


def _copies(dataset: Dataset, rows: np.ndarray) -> Iterator[np.ndarray]:
    """For each of `rows`, all samples that an audit could take for the same, itself included."""
    if dataset.task.kind == "image":
        return _alike(bits_of(dataset.whole().sketches()[:, :-1]), rows)
    assert dataset.identity
    exact = loose = dataset.identity.contents
    if dataset.task.kind == "text":
        exact = loose = of_texts([plain(as_text(stored)) for stored in dataset.values])
    elif isinstance(dataset.values, Frame):
        loose = of_rows(dataset.values.without_rare_names())
    pairs = zip(_equal(exact, rows), _equal(loose, rows), strict=True)
    return (same if len(same) > 1 else similar for same, similar in pairs)


def _alike(bits: Tensor, rows: np.ndarray) -> Iterator[np.ndarray]:
    """The closest image also counts, since the audit may have seen both at another size."""
    signs, (count, width) = bits * 2.0 - 1, bits.shape
    for block in torch.from_numpy(rows).split(256):
        distances = (1 - signs[block] @ signs.T / width) / 2
        nearest = distances.topk(min(1 + RIVALS, count), largest=False).values
        bar = copy_bar(nearest[:, -1], width).maximum(nearest[:, :2].amax(1).clamp_max(COPY_DISTANCE))
        yield from map(np.flatnonzero, (distances <= bar[:, None]).numpy())


def _equal(contents: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    order = contents.argsort()
    starts, ends = (contents.searchsorted(contents[rows], side, order) for side in ("left", "right"))
    return (order[start:end] for start, end in zip(starts, ends, strict=True))
