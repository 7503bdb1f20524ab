"""Cataloging of data sets that come as a few files of arrays, not as one file per image."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from healsplit_flwr.data.cache import cached_folder, fingerprint, map_array
from healsplit_flwr.data.source import Catalog, Packed

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]
"""uint8 pixels (samples, channels, height, width), class ids, and whether each is a test sample."""

_NAMES = ("pixels.npy", "ids.npy", "is_test.npy")


def packed_catalog(files: Sequence[Path], classes: Sequence[str], unpack: Callable[[], Arrays]) -> Catalog:
    """Catalog what `unpack` reads from `files`, calling it only if the cache does not have the result."""

    def fill(folder: Path) -> None:
        for name, array in zip(_NAMES, unpack(), strict=True):
            np.save(folder / name, np.ascontiguousarray(array), allow_pickle=False)

    key = fingerprint(files, "packed")
    entry = cached_folder(key, fill)
    pixels, ids, is_test = (map_array(entry / name) for name in _NAMES)
    return Catalog(
        images=Packed(pixels, key),
        labels=[classes[index] for index in ids.tolist()],
        splits=["test" if flag else "train" for flag in is_test.tolist()],
    )
