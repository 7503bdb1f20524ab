"""Columns that a model should not learn from."""

from collections.abc import Mapping, Sequence

import numpy as np

_FEWEST_ROWS, _MOST_ROWS = 30, 20_000
_DISTINCT = 0.95
_GIVEAWAY = 0.95
"""The part of the majority class's errors that one column alone removes."""


def column_warnings(columns: Mapping[str, np.ndarray], labels: Sequence[str]) -> list[str]:
    rows = np.arange(len(labels))[:: len(labels) // _MOST_ROWS + 1]
    classes, warnings = np.unique([labels[row] for row in rows], return_inverse=True)[1], []
    for name, values in columns.items() if len(rows) >= _FEWEST_ROWS else ():
        if _is_id(name, values):
            warnings.append(f"The column {name!r} looks like an id. Name it in columns.id or columns.ignore.")
        elif _gives_away(values[rows], classes):
            warnings.append(
                f"The column {name!r} gives the label away. If it is unknown when you predict, name it in "
                "columns.ignore."
            )
    return warnings


def _is_id(name: str, values: np.ndarray) -> bool:
    given = values[values != ""] if values.dtype == object else values[~np.isnan(values)]
    if len(given) < _FEWEST_ROWS or len(set(given.tolist())) < _DISTINCT * len(given):
        return False
    if values.dtype == object:
        return True
    # An amount is often distinct too, but neither in order nor dense.
    counts = (np.diff(given) > 0).mean() > _DISTINCT or np.ptp(given) < 2 * len(given)
    return bool((given % 1 == 0).all() and (counts or name.split("_")[-1] in ("id", "no", "nr", "number")))


def _gives_away(values: np.ndarray, classes: np.ndarray) -> bool:
    """Guess each row's label from the row that is next by this column, with ties in a random order."""
    codes = np.unique(values, return_inverse=True)[1]
    ordered = classes[np.lexsort((np.random.default_rng(0).random(len(codes)), codes))]
    wrong = (ordered[1:] != ordered[:-1]).sum() - classes.max()
    return bool(classes.max() and wrong <= (1 - _GIVEAWAY) * (len(classes) - np.bincount(classes).max()))
