"""A file's columns of text as numbers and categories."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from healsplit_flwr.data.kinds.table import LONGEST_NAME, as_category
from healsplit_flwr.errors import HealSplitError

GAPS = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "none", "-", "."})
_MOSTLY = 0.9
_FEW_CODES = 10
_PLAIN = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_COMMA = re.compile(r"[+-]?(?:[0-9]*|[1-9][0-9]{0,2}(?:[. '][0-9]{3})+),[0-9]+(?:[eE][+-]?[0-9]+)?")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9][0-9]{{0,2}}(?:[{mark} '][0-9]{{3}})+(?:[{other}][0-9]+)?")
    for mark, other in (".,", ",.")
}
_DECORATED = re.compile(r"[$€£¥]\s?[-0-9., ]+|[-0-9., ]+\s?[$€£¥%]")


def typed_columns(
    columns: Mapping[str, Sequence[str]], where: object, numeric: Collection[str] | None = None
) -> tuple[dict[str, np.ndarray], dict[int, str]]:
    """Also return the rows with a stray word among numbers. `numeric` names such columns, if known."""
    cells = {name: Counter(values) for name, values in columns.items()}
    mark = _decimal_mark(cells, where)
    typed, bad = {}, {}
    for name, counts in cells.items():
        numbers = {cell: _number(cell, mark) for cell in counts}
        words = {cell for cell, number in numbers.items() if number is None}
        if name in numeric if numeric is not None else _holds_numbers(name, counts, words, where):
            typed[name] = np.array([numbers[cell] for cell in columns[name]], np.float64)
            for row, cell in enumerate(columns[name]) if words else ():
                if cell in words:
                    bad[row] = f"the {name} {cell[:40]!r} is not a number"
        else:
            names = {cell: _category(cell) if n is None else as_category(n) for cell, n in numbers.items()}
            typed[name] = np.array([names[cell] for cell in columns[name]], object)
    return typed, bad


def _holds_numbers(name: str, counts: Counter[str], words: set[str], where: object) -> bool:
    given = {cell: count for cell, count in counts.items() if cell.lower() not in GAPS}
    if len(decorated := [cell for cell in words if _DECORATED.fullmatch(cell)]) > max(
        _FEW_CODES, len(given) / 2
    ):
        raise HealSplitError(
            f"{where}: the column {name!r} has values like {min(decorated)!r}. Write plain numbers."
        )
    stray = sum(counts[cell] for cell in words)
    # Among a few codes, a word is one more code.
    return not words or (
        stray <= (1 - _MOSTLY) * sum(given.values()) and len(given) - len(words) > _FEW_CODES
    )


def _decimal_mark(cells: Mapping[str, Counter[str]], where: object) -> str:
    """One for the whole file. `1,234` alone could be either."""
    found: dict[str, str] = {}
    for name, counts in cells.items():
        for cell in counts:
            if "," in cell and _COMMA.fullmatch(cell):
                found.setdefault("either" if _GROUPED[","].fullmatch(cell) else ",", f"{cell} in {name!r}")
            elif "." in cell and (_PLAIN.fullmatch(cell) or _GROUPED[","].fullmatch(cell)):
                found.setdefault("grouped" if _GROUPED["."].fullmatch(cell) else ".", f"{cell} in {name!r}")
    if "either" in found and not found.keys() & {",", "."}:
        raise HealSplitError(
            f"{where}: in {found['either']}, the comma could mark decimals or thousands. Save numbers with a "
            "decimal point, and without thousands separators."
        )
    if {",", "."} <= found.keys():
        raise HealSplitError(f"{where} has {found[',']} and {found['.']}. Use one decimal mark throughout.")
    return "," if "," in found else "."


def _number(cell: str, mark: str) -> float | None:
    if cell.lower() in GAPS:
        return np.nan
    cell, thousands = cell.replace("\u2212", "-").replace("\u00a0", " "), "." if mark == "," else ","
    if _GROUPED[thousands].fullmatch(cell):
        cell = re.sub(f"[{thousands} ']", "", cell)
    return float(cell.replace(mark, ".")) if _PLAIN.fullmatch(cell.replace(mark, ".")) else None


def _category(cell: str) -> str:
    return unicodedata.normalize("NFC", " ".join(cell.casefold().split()))[:LONGEST_NAME]
