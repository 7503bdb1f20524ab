"""The start of a table model's ONNX graph: from a row's own cells to the numbers that the model takes."""

import math
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from healsplit_flwr.data.cells import GAPS, LONGEST_NAME
from healsplit_flwr.data.kinds.table import Column
from healsplit_flwr.models.onnx_graph import Graph

_SPACE = r"[\s\pZ]"


def read_cells(graph: Graph, columns: Mapping[str, Column]) -> str:
    """Give the graph an input for each column, and return the stored rows (samples, columns)."""
    second_axis, stored = graph.constant(np.array([1])), []
    for name, column in columns.items():
        graph.add_input(name, np.float32 if column.categories is None else object)
        value = name if column.categories is None else _places(graph, name, column.categories)
        stored.append(graph.node("Unsqueeze", value, second_axis))
    return graph.node("Concat", *stored, axis=1)


def _places(graph: Graph, cells: str, categories: list[str]) -> str:
    """Patterns, because ONNX's own way to lower case depends on the host's locales. The last match counts."""
    codes = {
        f"{code[1]}0*{code[2]}(?:\\.0*)?": place
        for place, name in reversed(list(enumerate(categories)))
        if (code := re.fullmatch(r"(-?)0*([0-9]+)", name))
    }
    patterns: list[tuple[str, Any]] = [*codes.items(), *((_pattern(n), p) for p, n in enumerate(categories))]
    patterns.append(("|".join(map(_pattern, sorted(GAPS))), math.nan))
    found = graph.constant(np.float32(-1))
    for pattern, place in patterns:
        matches = graph.node("RegexFullMatch", cells, pattern=f"(?is){_SPACE}*(?:{pattern}){_SPACE}*")
        found = graph.node("Where", matches, graph.constant(np.float32(place)), found)
    return found


def _pattern(category: str) -> str:
    """What `as_category` turns into this name, in the syntax of RE2."""

    def spelled(name: str) -> str:
        letters = [c if c.isalnum() else f"{_SPACE}+" if c == " " else f"\\x{{{ord(c):x}}}" for c in name]
        return "".join(letters).replace("ss", "(?:ss|ß)") + ".*" * (len(category) == LONGEST_NAME)

    return "|".join(map(spelled, dict.fromkeys((category, unicodedata.normalize("NFD", category)))))
