"""The rows that `reading = "earlier"` leaves out. A run that splits by position needs the same rows."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from healsplit_flwr.data.cells import BOUND, Cell, as_text, is_gap, number_readings
from healsplit_flwr.data.schema import FEW, STRAY


def rows_with_words(columns: Mapping[str, np.ndarray]) -> dict[int, str]:
    """Anything but a plain number spoils its row, in a column of which nine tenths are plain numbers."""
    causes: dict[int, str] = {}
    for name, cells in columns.items():
        counts = Counter(cell for cell in cells.tolist() if not is_gap(cell))
        words = {cell for cell in counts if _is_word(cell)}
        if (
            words
            and len(counts) - len(words) > FEW
            and sum(map(counts.__getitem__, words)) <= STRAY * counts.total()
        ):
            spoiled = ((row, cell) for row, cell in enumerate(cells.tolist()) if cell in words)
            causes |= {row: f"the {name} {as_text(cell)[:40]!r} is not a number" for row, cell in spoiled}
    return causes


def _is_word(cell: Cell) -> bool:
    return number_readings(text := as_text(cell)) == (None, None) or bool(BOUND.search(text))
