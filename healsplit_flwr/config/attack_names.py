"""The paper's abbreviations. Elsewhere, `dp` means differential privacy."""

import re

_MEANINGS = {"dp": "data", "lp": "label", "sp": "smashed-data", "wp": "weight"}


def meanings(attacks: str) -> str:
    """Spell out the abbreviations in a text that names attacks."""
    used = dict.fromkeys(re.findall(r"(?<![\w/])([dlsw]p)(?![\w./])", attacks))
    return ", ".join(f"{name}: {_MEANINGS[name]} poisoning" for name in used)


def spelled_out(attack: str) -> str:
    return f"{attack} ({legend})" if (legend := meanings(attack)) else attack
