"""Leaving out duplicates without losing the sample itself."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import torch

from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.data.identity import of_texts
from healsplit_flwr.data.kinds.text import as_text, plain
from healsplit_flwr.types import COPY_DISTANCE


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
        words = dataset.whole().sketches()[:, :-1].contiguous().numpy().view(np.uint8)
        signs = torch.from_numpy(np.unpackbits(words, axis=1)) * 2.0 - 1
        least = (1 - 2 * COPY_DISTANCE) * signs.shape[1]
        for block in torch.from_numpy(rows).split(256):
            yield from map(np.flatnonzero, (signs[block] @ signs.T >= least).numpy())
        return
    assert dataset.identity
    contents = dataset.identity.contents
    if dataset.task.kind == "text":
        contents = of_texts([plain(as_text(stored)) for stored in dataset.values])
    order = contents.argsort()
    starts, ends = (contents.searchsorted(contents[rows], side, order) for side in ("left", "right"))
    yield from (order[start:end] for start, end in zip(starts, ends, strict=True))
