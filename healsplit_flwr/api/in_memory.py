"""Data that a Python program holds in memory, as files that a run's other processes can read."""

import hashlib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from healsplit_flwr.api.value_types import index_names, index_type, label_type
from healsplit_flwr.data.frames import Sheet, column_name, sheet_of, stored_sheet
from healsplit_flwr.data.source import FRAME
from healsplit_flwr.data.targets import SEVERAL_LABELS
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.atomic import write_atomically
from healsplit_flwr.support.cache import cache_root

_CONTRACT = (
    "dataset takes a DataFrame, a pair of arrays (x, y), or a dict of those for train, validation and test."
)


def is_in_memory(dataset: Any) -> bool:
    return isinstance(dataset, pd.DataFrame | tuple | Mapping)


def stored_data(dataset: Any, *, label: str, text: str) -> dict[str, Any]:
    """Return the settings that read it back. Flat arrays count as a table, so they are scaled."""
    parts = _parts(dataset, label)
    if isinstance(parts["train"], pd.DataFrame):
        shared = _share_an_index(parts)
        files = {
            f"{split if len(parts) > 1 else 'data'}{FRAME}": stored_sheet(
                sheet_of(part, [f"{split}/" * shared + name for name in index_names(part.index)])
            )
            for split, part in parts.items()
        }
        kind = "text" if column_name(text) in map(column_name, parts["train"].columns) else "table"
        return {"dataset": kind, "data-dir": _keep(files)}
    arrays = {
        f"{axis}_{split}": values
        for split, part in parts.items()
        for axis, values in zip("xy", part, strict=True)
    }
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return {"dataset": "arrays", "data-dir": _keep({"arrays.npz": buffer.getvalue()})}


def value_types(dataset: Any, *, label: str, named: bool) -> dict[str, Any]:
    """The types of the labels and, unless a column has `named` the rows, of the index."""
    parts = _parts(dataset, label)
    if not isinstance(train := parts["train"], pd.DataFrame):
        return {"label": label_type(train[1])}
    labels = train.loc[:, [column_name(name) == column_name(label) for name in train.columns]]
    types = {"label": label_type(labels.astype(object).to_numpy().ravel())}
    index = train.index.append([part.index for part in parts.values()])
    return types if named or _share_an_index(parts) else types | {"sample": index_type(index)}


def as_input(data: Any, kind: str, folder: Path) -> Path | Sheet:
    if kind == "image":
        raise HealSplitError("This model takes image files. Give a path.")
    if kind == "tensor":
        np.save(folder / "data.npy", np.asarray(data))
        return folder / "data.npy"
    frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame(np.asarray(data)).add_prefix("x")
    return sheet_of(frame, index_names(frame.index))


def _parts(dataset: Any, label: str) -> dict[str, Any]:
    parts = dict(dataset) if isinstance(dataset, Mapping) else {"train": dataset}
    if "train" not in parts or parts.keys() - {"train", "validation", "test"}:
        raise HealSplitError(_CONTRACT)
    parts = {split: _as_frame(part, label) for split, part in parts.items()}
    if len({isinstance(part, pd.DataFrame) for part in parts.values()}) > 1:
        raise HealSplitError(f"The splits are of different kinds. {_CONTRACT}")
    return parts


def _share_an_index(parts: Mapping[str, pd.DataFrame]) -> bool:
    """If so, a row's name has to say its split too."""
    names = [set(index_names(part.index)) for part in parts.values()]
    return len(set().union(*names)) < sum(map(len, names))


def _as_frame(part: Any, label: str) -> Any:
    if isinstance(part, pd.DataFrame):
        return part
    if not isinstance(part, tuple) or len(part) != 2 or len(part[0]) != len(part[1]):
        raise HealSplitError(f"{_CONTRACT} x and y must have one length.")
    if any(np.size(value) != 1 for value in np.asarray(part[1], object)):
        raise HealSplitError(f"y has several values for a sample. {SEVERAL_LABELS}")
    labels = np.asarray(part[1]).ravel()
    if isinstance(part[0], pd.DataFrame):
        return part[0].assign(**{label: labels})
    if (values := np.asarray(part[0])).ndim == 2 and values.dtype.kind == "f":
        return pd.DataFrame(values).add_prefix("x").assign(**{label: labels})
    if values.dtype.kind not in "fiub":
        raise HealSplitError("x must hold numbers. For texts and categories, pass a DataFrame.")
    return values, labels.astype(str) if labels.dtype == object else labels


def _keep(files: Mapping[str, bytes]) -> str:
    """Return the file or, for several, their folder."""
    digest = hashlib.sha256(b"".join(hashlib.sha256(n.encode() + c).digest() for n, c in files.items()))
    (root := cache_root() / "given").mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        if not (path := root / digest.hexdigest()[:32] / name).exists():
            write_atomically(path, content)
    return str(path if len(files) == 1 else path.parent)
