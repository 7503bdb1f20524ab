"""A sweep's finished cells as one table, labeled by the settings in which they differ."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from healsplit_flwr.config.sources import every_value, flatten
from healsplit_flwr.runs.folder import METRICS, RunFolder

_OF_THE_STRATEGY = ("strategy-options.", "defense.", "aggregation", "root-")
_NO_DIFFERENCE = ("out", "ray.", "limits.", "evaluation-interval", "defense.measure-variance")
_ALWAYS_STATED = (
    "dataset",
    "model",
    "partition",
    "clients",
    "malicious-ratio",
    "rounds",
    "samples-per-round",
)
_NAMED_APART = ("strategy", "attack", "seed")


def read_cells(folders: Sequence[RunFolder]) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return a row for each cell, and the settings that hold wherever a label does not say otherwise."""
    chosen = [
        {key: value for key, value in every_value(f.settings()).items() if not key.startswith(_NO_DIFFERENCE)}
        for f in folders
    ]
    keys = dict.fromkeys(key for values in chosen for key in values if key not in _NAMED_APART)
    usual = {key: _commonest(v[key] for v in chosen) for key in keys if all(key in v for v in chosen)}
    if len({(v["dataset"], v["data-dir"]) for v in chosen}) == len({v["dataset"] for v in chosen}):
        del keys["data-dir"]  # The data set's name says as much.
    rows = []
    for folder, values in zip(folders, chosen, strict=True):
        odd = [key for key in keys if key in values and values[key] != usual.get(key)]
        strategy = [f"{key.partition('.')[2] or key}={values[key]}" for key in odd if _of_strategy(key)]
        setting = [
            f"{key.removeprefix('attack-options.')}={values[key]}" for key in odd if not _of_strategy(key)
        ]
        row = {
            "strategy": ", ".join([values["strategy"], *strategy]),
            "setting": ", ".join([values["attack"], *setting]),
            "dataset": values["dataset"],
            "seed": values["seed"],
            "cell": folder.path.name,
        }
        summary = dict(flatten(folder.summary() or {}))
        row |= {
            key: value for key, value in summary.items() if not key.startswith("clients.rounds_suspected")
        }
        rounds = pd.json_normalize(folder.lines(METRICS))
        rows.append(row | rounds.filter(like="variance.").mean().to_dict())
    varying = [key for key in keys if key in usual and any(v[key] != usual[key] for v in chosen)]
    return pd.DataFrame(rows), {key: usual[key] for key in (*_ALWAYS_STATED, *varying)}


def _of_strategy(key: str) -> bool:
    return key.startswith(_OF_THE_STRATEGY)


def _commonest(values: Iterable[Any]) -> Any:
    listed = list(values)
    winner = Counter(map(repr, listed)).most_common(1)[0][0]  # Options may be lists, which have no hash.
    return next(value for value in listed if repr(value) == winner)
