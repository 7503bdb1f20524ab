"""A user's own torch Datasets, from `file.py:function`, or arrays from an .npz file."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.identity import of_bytes, of_texts
from healsplit_flwr.data.source import SPLIT_NAMES, Catalog, Loaded, Source, data_path
from healsplit_flwr.data.targets import MEASUREMENTS, SEVERAL_LABELS
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.plugins import load_reference
from healsplit_flwr.support.seeds import seeded

_READ_TWICE = 64
_CONTRACT = (
    "It must return a Dataset of (tensor, label) with a length, a pair (train, test), or a dict with the "
    "keys train, validation and test, where train may be a dict of Datasets by site."
)


@dataclass(frozen=True)
class _Lazy:
    """The samples are read when they are needed, so a random transform varies from batch to batch."""

    places: list[tuple[Any, int]]
    contents: list[int]
    """A hash of each sample."""

    def __getitem__(self, rows: Any) -> np.ndarray:
        if np.ndim(rows) == 0:
            return self[np.array([rows])][0]
        with seeded("own data", rows.tolist()):
            return np.stack(
                [_sample(part[row][0]) for part, row in (self.places[row] for row in rows.tolist())]
            )


def _sample(value: Any) -> np.ndarray:
    array = np.asarray(value.detach().cpu() if isinstance(value, torch.Tensor) else value)
    if array.dtype.kind not in "fiub" or not array.ndim:
        raise ValueError(f"a {type(value).__name__} is no tensor of numbers")
    return array.astype(np.float32 if array.dtype.kind == "f" else np.int64)


def _catalog(parts: list[tuple[Any, str, str]], name: str) -> Catalog:
    places, labels, splits, sites, names, contents, forms = [], [], [], [], [], [], set()
    for part, split, site in parts:
        for row in range(len(part)):
            where = "/".join(filter(None, (split, site, str(row))))
            try:
                with seeded("own data"):
                    value, label = part[row]
                forms.add(((sample := _sample(value)).shape, sample.dtype.name))
                if len(forms) > 1 or not np.isfinite(sample).all():
                    raise ValueError(
                        "it holds NaN or infinity" if len(forms) == 1 else f"the samples differ: {forms}"
                    )
                labels.append(_label(label))
            except Exception as error:
                raise HealSplitError(f"{name}, sample {where}: {type(error).__name__}: {error}") from error
            places.append((part, row))
            splits.append(split)
            sites.append(site)
            names.append(where)
            contents.append(of_bytes(sample.tobytes()))
    if not places:
        raise HealSplitError(f"{name} holds no samples.")
    if [_content(*place) for place in places[:_READ_TWICE]] != contents[:_READ_TWICE]:
        contents = of_texts(names).tolist()  # A transform draws from a stream that is not torch's.
    samples = Loaded(_Lazy(places, contents))
    return Catalog(samples, labels, splits if any(splits) else (), sites=sites, names=names)


def _content(part: Any, row: int) -> int:
    with seeded("own data"):
        return of_bytes(_sample(part[row][0]).tobytes())


def _label(label: Any) -> str:
    if isinstance(label, list | tuple) or np.prod(getattr(label, "shape", ())) != 1:
        raise ValueError(f"its label is a list. {SEVERAL_LABELS}")
    if isinstance(value := label.item() if hasattr(label, "item") else label, float) and value % 1 != 0:
        raise ValueError(f"the label {value} is no whole number or text. {MEASUREMENTS}")
    return value if isinstance(value, str) else str(int(value))


def _read_function(settings: DataSettings, progress: bool) -> Catalog:
    function = load_reference(settings.dataset)
    try:
        with seeded("own data"):  # Every process must get the same samples.
            made = function(
                **{"data_dir": settings.data_dir}
                if "data_dir" in inspect.signature(function).parameters
                else {}
            )
        made = dict(zip(("train", "test"), made, strict=True)) if isinstance(made, tuple) else made
        splits = (
            {SPLIT_NAMES[key]: part for key, part in made.items()}
            if isinstance(made, Mapping)
            else {"": made}
        )
        parts = [
            (own, split, str(site))
            for split, part in splits.items()
            for site, own in (part.items() if isinstance(part, Mapping) else [("", part)])
            if len(own)
        ]
    except Exception as error:
        raise HealSplitError(f"The data set {settings.dataset} failed: {error!r}. {_CONTRACT}") from error
    return _catalog(parts, settings.dataset)


def _read_arrays(settings: DataSettings, progress: bool) -> Catalog:
    path = data_path(settings, "an .npz file with the arrays x_train and y_train")
    try:
        with np.load(path) as file:
            splits = [
                split for split in ("train", "validation", "test") if split == "train" or f"x_{split}" in file
            ]
            parts = [(list(zip(file[f"x_{s}"], file[f"y_{s}"], strict=True)), s, "") for s in splits]
    except (BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise HealSplitError(
            f"{path} must be an .npz file with x_train and y_train of one length."
        ) from error
    return _catalog(parts, str(path))


FUNCTION = Source("Your own torch Datasets", _read_function, kind="tensor")
ARRAYS = Source("Your arrays, in an .npz file with x_train and y_train", _read_arrays, kind="tensor")
