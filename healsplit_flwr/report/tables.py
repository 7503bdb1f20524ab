"""Tables of text as Markdown, LaTeX and CSV. A name from a user stays text in each."""

import re

import pandas as pd

from healsplit_flwr.support.spreadsheet import to_cell

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
_LATEX |= {letter: "\\" + letter for letter in "&%$#_{}"}


def as_markdown(table: pd.DataFrame) -> str:
    header, *body = ([re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", cell) for cell in row] for row in _rows(table))
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *body))


def as_latex(table: pd.DataFrame) -> str:
    """Needs the package booktabs."""
    escapes = str.maketrans(_LATEX)
    header, *body = (" & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in _rows(table))
    start = r"\begin{tabular}{l" + "r" * (table.shape[1] - 1) + "}"
    return "\n".join([start, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def as_csv(table: pd.DataFrame) -> str:
    def inert(cell: object) -> object:
        return to_cell(cell) if isinstance(cell, str) else cell

    return table.map(inert).rename(columns=inert).to_csv(index=False, lineterminator="\n")


def _rows(table: pd.DataFrame) -> list[list[str]]:
    return [[" ".join(str(cell).split()) for cell in row] for row in (table.columns, *table.to_numpy())]
