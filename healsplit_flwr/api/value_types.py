"""A run knows labels and rows by text. A Python program gets them back in the types that it gave."""

import ast
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

TYPES = "types.json"
"""In the folder of a run on data from memory."""
_CLOSED: dict[str, Any] = {"(]": "right", "[)": "left", "[]": "both", "()": "neither"}


def _interval(text: str) -> pd.Interval:
    """Such as (0, 10], which pandas.cut makes of a measurement."""
    left, right = map(pd.to_numeric, text[1:-1].split(", "))
    return pd.Interval(left, right, _CLOSED[text[0] + text[-1]])


_READERS: dict[str, Callable[[str], Any]] = {
    "integer": int,
    "floating": float,
    "boolean": lambda text: text in ("True", "1"),
    "datetime64": pd.Timestamp,
    "datetime": pd.Timestamp,
    "date": lambda text: pd.Timestamp(text).date(),
    "timedelta64": pd.Timedelta,
    "period": pd.Period,
    "interval": _interval,
}


def label_type(labels: Any) -> str:
    """Gaps turn a column of whole numbers into floats, and its classes are still whole numbers."""
    given = pd.Series(labels, dtype=object).dropna()
    kind = pd.api.types.infer_dtype(given)
    if kind in ("floating", "mixed-integer-float"):
        return "integer" if all(value % 1 == 0 for value in given) else "floating"
    return kind


def index_type(index: pd.Index) -> str | list[str]:
    levels = [pd.api.types.infer_dtype(index.get_level_values(n).tolist()) for n in range(index.nlevels)]
    return levels if isinstance(index, pd.MultiIndex) else levels[0]


def index_names(index: pd.Index) -> list[str]:
    if isinstance(index, pd.MultiIndex):
        return [str(tuple(v if isinstance(v, int) else str(v) for v in row)) for row in index.tolist()]
    return [str(name) for name in index.tolist()]


def restored(table: pd.DataFrame, types: Mapping[str, Any]) -> pd.DataFrame:
    """`table` holds findings or predictions."""
    kinds = {"suggested_label": types.get("label"), **types}
    return table.assign(
        **{
            name: _column(table[name], kind)
            for name, kind in kinds.items()
            if name in table and (isinstance(kind, list) or kind in _READERS)
        }
    )


def _column(texts: pd.Series, kind: str | list[str]) -> Any:
    values = pd.Series([_value(text, kind) if text else None for text in texts], dtype=object)
    return (values.convert_dtypes() if values.isna().any() else values.infer_objects()).array


def _value(text: str, kind: str | list[str]) -> Any:
    try:
        if isinstance(kind, list):
            return tuple(_value(str(v), k) for v, k in zip(ast.literal_eval(text), kind, strict=True))
        return _READERS.get(kind, str)(text)
    except (KeyError, SyntaxError, ValueError):  # The setting `classes` may add a name of another type.
        return text
