"""A DataFrame as a table of cells, and the file that takes it to a run's other processes with its types."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save

from healsplit_flwr.data.cells import as_cell
from healsplit_flwr.data.source import FRAME, Unreadable


@dataclass
class Sheet:
    """A table from any source, before any cell is interpreted."""

    path: Path
    cells: pd.DataFrame
    """Its index holds each row's line as a number or, for a user's DataFrame, its name as text."""
    header_line: int = 0
    categories: list[str] = field(default_factory=list)
    """The columns that the source itself declares so."""
    bad: list[Unreadable] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """Sentences on what else the source holds."""
    continued: bool = False
    """Whether another visible sheet of the workbook has the wanted columns too."""


def column_name(cell: object) -> str:
    return "_".join(str(cell).lower().replace("-", " ").split())


def table_of(header: Sequence[object], columns: Sequence[np.ndarray], index: Sequence[Any]) -> pd.DataFrame:
    """pandas is kept from choosing types of its own."""
    parts = {place: pd.Series(column, dtype=column.dtype) for place, column in enumerate(columns)}
    table = pd.DataFrame(parts, index=range(len(index))).set_axis(pd.Index(index, dtype=object))
    return table.set_axis(pd.Index(map(column_name, header), dtype=object), axis=1)


def sheet_of(frame: pd.DataFrame, index: Sequence[Any], path: Path = Path(f"data{FRAME}")) -> Sheet:
    declared = [column_name(n) for n, dtype in frame.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]
    columns = [_cells(column) for _, column in frame.items()]
    return Sheet(path, table_of(frame.columns, columns, index), categories=declared)


def stored_sheet(sheet: Sheet) -> bytes:
    """Columns of numbers stay arrays, and all else is JSON. Nothing is pickled."""
    columns = [column.to_numpy() for _, column in sheet.cells.items()]
    about = {
        "header": sheet.cells.columns.tolist(),
        "index": sheet.cells.index.tolist(),
        "categories": sheet.categories,
        "columns": [column.tolist() if column.dtype == object else None for column in columns],
    }
    arrays = {str(n): np.ascontiguousarray(c) for n, c in enumerate(columns) if c.dtype != object}
    return save(arrays | {"about": np.frombuffer(json.dumps(about).encode(), np.uint8)})


def read_stored_sheet(path: Path) -> Sheet:
    arrays = load_file(path)
    about = json.loads(arrays["about"].tobytes())
    columns = [arrays[str(n)] if c is None else np.array(c, object) for n, c in enumerate(about["columns"])]
    return Sheet(path, table_of(about["header"], columns, about["index"]), categories=about["categories"])


def _cells(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):  # Each value is converted, and held, only once.
        return np.array([*map(as_cell, column.cat.categories), ""], object)[column.cat.codes.to_numpy()]
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiu" and column.dtype.itemsize <= 8:
        return column.to_numpy()
    return np.array([as_cell(value) for value in column], object)
