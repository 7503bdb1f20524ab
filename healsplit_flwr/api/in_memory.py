"""Data that a Python program holds in memory, as files that a run's other processes can read."""

import hashlib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.atomic import write_atomically
from healsplit_flwr.support.cache import cache_root

INDEX = "frame_index"
_CONTRACT = (
    "dataset takes a DataFrame, a pair of arrays (x, y), or a dict of those for train, validation and test."
)


def is_in_memory(dataset: Any) -> bool:
    return isinstance(dataset, pd.DataFrame | tuple | Mapping)


def stored_data(dataset: Any, *, label: str, text: str) -> dict[str, Any]:
    """Return the settings that read it back. Flat arrays count as a table, so they are scaled."""
    parts = dict(dataset) if isinstance(dataset, Mapping) else {"train": dataset}
    if "train" not in parts or parts.keys() - {"train", "validation", "test"}:
        raise HealSplitError(_CONTRACT)
    parts = {split: _as_frame(part, label) for split, part in parts.items()}
    if all(isinstance(part, pd.DataFrame) for part in parts.values()):
        several = len(parts) > 1
        files = {
            f"{split}.csv": as_csv(part, f"{split}/" if several else "") for split, part in parts.items()
        }
        kind = "text" if text.lower() in [str(name).lower() for name in parts["train"].columns] else "table"
        folder = _keep(files)
        return {
            "dataset": kind,
            "data-dir": folder if several else f"{folder}/train.csv",
            "columns.id": INDEX,
        }
    if any(isinstance(part, pd.DataFrame) for part in parts.values()):
        raise HealSplitError(f"The splits are of different kinds. {_CONTRACT}")
    arrays = {
        f"{axis}_{split}": values
        for split, part in parts.items()
        for axis, values in zip("xy", part, strict=True)
    }
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return {"dataset": "arrays", "data-dir": f"{_keep({'arrays.npz': buffer.getvalue()})}/arrays.npz"}


def as_input_file(data: Any, kind: str, folder: Path) -> Path:
    if kind == "image":
        raise HealSplitError("This model takes image files. Give a path.")
    if kind == "tensor":
        np.save(folder / "data.npy", np.asarray(data))
        return folder / "data.npy"
    frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame(np.asarray(data)).add_prefix("x")
    (folder / "data.csv").write_bytes(as_csv(frame))
    return folder / "data.csv"


def as_csv(frame: pd.DataFrame, prefix: str = "") -> bytes:
    names = frame.index if frame.index.is_unique else range(len(frame))
    return frame.assign(**{INDEX: [f"{prefix}{name}" for name in names]}).to_csv(index=False).encode()


def _as_frame(part: Any, label: str) -> Any:
    if isinstance(part, pd.DataFrame):
        return part
    if not isinstance(part, tuple) or len(part) != 2 or len(part[0]) != len(part[1]):
        raise HealSplitError(f"{_CONTRACT} x and y must have one length.")
    labels = np.asarray(part[1])
    if isinstance(part[0], pd.DataFrame):
        return part[0].assign(**{label: labels})
    if (values := np.asarray(part[0])).ndim == 2 and values.dtype.kind == "f":
        return pd.DataFrame(values).add_prefix("x").assign(**{label: labels})
    if values.dtype.kind not in "fiub":
        raise HealSplitError("x must hold numbers. For texts and categories, pass a DataFrame.")
    return values, labels.astype(str) if labels.dtype == object else labels


def _keep(files: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256(b"".join(hashlib.sha256(n.encode() + c).digest() for n, c in files.items()))
    (root := cache_root() / "given").mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        if not (path := root / digest.hexdigest()[:32] / name).exists():
            write_atomically(path, content)
    return str(root / digest.hexdigest()[:32])
