"""Text that a spreadsheet must not run as a formula."""

import re

FORMULA = r"(?='*(?:[=@\t\r]|[+-](?![\d.]+$)))"


def to_cell(text: str) -> str:
    return re.sub(f"^{FORMULA}", "'", text)


def from_cell(text: str) -> str:
    return re.sub(f"^'{FORMULA}", "", text)
