"""What one cell of a table means. Nothing here looks at any other cell."""

import math
import re
import unicodedata
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

Cell = str | int | float
"""A number where the file itself says so, and otherwise text."""
Readings = tuple[float | None, float | None]
"""A cell's value under each of two conventions, or None where it has none."""

LONGEST_CELL, LONGEST_NAME = 10_000, 200
GAPS = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "none", "-", "."})
FAILED = re.compile(r"#[a-z/0_]+[!?]|#{3,}|[+-]?(?:inf|infinity|∞)|nat", re.IGNORECASE)
"""What a failed calculation leaves. Among numbers and dates, it is a gap."""
BOUND = re.compile(r"^[<>≤≥]=? ?|(?<=[0-9])\+$")

_TYPOGRAPHY = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "\u2212\u00a0\u2009\u202f\u2019", "-   '"
)
_PLAIN = re.compile(r"-?(?:0\.[0-9]+|[0-9]{1,30}(?:\.(?![0-9]{3}$)[0-9]+)?)")
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?[0-9])(?:[0-9]*|[1-9][0-9]{{0,2}}(?:(?:,[0-9]{{2}})*[{other} '][0-9]{{3}})+)"
        rf"(?:[{mark}][0-9]*)?(?:[eE][+-]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
_MOMENT = re.compile(
    r"(?P<day>[0-9]{8}|[0-9]{4}-[0-9]{2}"
    r"|(?:[0-9]{1,4}|[a-z]{3,9})(?:[-/., ]{1,2}(?:[0-9]{1,4}|[a-z]{3,9})){2})"
    r"(?:[ t,]{1,2}(?P<clock>[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?) ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|(?P<sign>[+-])(?P<hours>[0-9]{2}):?(?P<minutes>[0-9]{2})?)?)?"
)
_CLEAR_DAYS = ("%Y %m %d", "%Y%m%d", "%Y %m", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")


def as_cell(value: Any) -> Cell:
    """The same for a value from a text file, a workbook, a Parquet file or a DataFrame."""
    if isinstance(value, str):
        text = value.strip()[:LONGEST_CELL]
        if "\r" in text or " \n" in text:
            return "\n".join(line.rstrip(" ") for line in re.split(r"\r\n?|\n", text))
        return text
    if isinstance(value, list | tuple | set | np.ndarray):
        return as_cell(str(value.tolist() if isinstance(value, np.ndarray) else list(value)))
    if pd.isna(value) is True:
        return ""
    if isinstance(value, timedelta | np.timedelta64):
        return pd.Timedelta(value) / pd.Timedelta(days=1)
    if isinstance(value, int | np.integer) and not isinstance(value, bool) and abs(int(value)) < 2**64:
        return int(value)
    if isinstance(value, float | np.floating | Decimal):
        return float(str(value))  # Directly, a float32's 0.1 would become 0.10000000149.
    return as_cell(value.decode(errors="replace") if isinstance(value, bytes) else str(value))


def as_text(cell: Cell) -> str:
    """A column with gaps turns whole numbers into floats, and 1.0 is the label 1."""
    if isinstance(cell, float):
        return "" if math.isnan(cell) else str(int(cell)) if cell % 1 == 0 and abs(cell) < 1e15 else str(cell)
    return str(cell)


def as_category(cell: Cell) -> str:
    """Empty for a gap."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**64:
        # Callers look cells up in a dict, where 1e16 and 10**16 are one key. So both need one spelling.
        cell = int(cell)
    text = " ".join(as_text(cell).encode(errors="replace").decode().casefold().split())
    text = re.sub(r"^(-?[0-9]+)\.0$", r"\1", text)
    return "" if text in GAPS else unicodedata.normalize("NFC", text)[:LONGEST_NAME]


def is_gap(cell: Cell) -> bool:
    return cell.lower() in GAPS if isinstance(cell, str) else math.isnan(cell)


def is_plain(cell: Cell) -> bool:
    """Whether it is a number's text that `float` reads in the only possible way. Nearly every cell is."""
    return isinstance(cell, str) and _PLAIN.fullmatch(cell) is not None


def number_readings(cell: Cell) -> Readings:
    """With a decimal point, and with a decimal comma. A bound such as <0.3 counts as its number."""
    if not isinstance(cell, str):
        return cell, cell
    if is_plain(cell):  # The rest takes several times as long.
        return (value := float(cell)), None if "." in cell else value
    text = BOUND.sub("", cell if cell.isascii() else cell.translate(_TYPOGRAPHY))
    return _number(text, ".", ","), _number(text, ",", ".")


def date_readings(cell: Cell) -> Readings:
    """In days since 1970 began in UTC: with the day before the month, and with the month before the day."""
    if not (parts := _MOMENT.fullmatch(as_text(cell).lower())):
        return None, None
    hours, minutes, seconds = map(float, f"{parts['clock'] or '0:0'}:0".split(":")[:3])
    if parts["half"]:
        hours = hours % 12 + 12 * (parts["half"] == "pm")
    zone = int(f"{parts['sign'] or ''}1") * (60 * int(parts["hours"] or 0) + int(parts["minutes"] or 0))
    time = (3600 * hours + 60 * (minutes - zone) + seconds) / 86400
    first, second = (None if day is None else day + time for day in _days(parts["day"]))
    return first, second


def _number(text: str, mark: str, other: str) -> float | None:
    if not _NUMBERS[mark].fullmatch(text) or (mark == "," and text.count(",") > 1):
        return None
    return float(text.replace(other, "").replace(" ", "").replace("'", "").replace(mark, "."))


@lru_cache(maxsize=65_536)
def _days(written: str) -> Readings:
    def first_fit(*patterns: str) -> float | None:
        for pattern in patterns:
            with suppress(ValueError):
                day = datetime.strptime(re.sub("[-/., ]+", " ", written), pattern)
                return (day - datetime(1970, 1, 1)).days
        return None

    if re.fullmatch(r"[0-9]{2}\.[0-9]{2}\.[0-9]{2}|[0-9]{1,2}\. ?[0-9]{1,2}\. ?[0-9]{4}", written):
        day = first_fit("%d %m %Y", "%d %m %y")  # With dots, the day comes first everywhere.
    elif re.fullmatch(r"[0-9]{1,2}[-/][0-9]{1,2}[-/][0-9]+", written):
        return first_fit("%d %m %Y", "%d %m %y"), first_fit("%m %d %Y", "%m %d %y")
    else:
        day = first_fit(*_CLEAR_DAYS)
    return day, day
