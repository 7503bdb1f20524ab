"""The setting `labels`: which class each of a site's own labels means."""

import unicodedata
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator

from healsplit_flwr.config.base import parse_toml

_FORM = 'expected lines such as "own label" = "class", or a table of them for each site'


class Layers(list[Any]):
    """The values from several files and flags. Of two rules for one label, the later wins."""


def _renames(value: Any) -> list[tuple[str, str, str]]:
    rules = (rule for layer in (value if isinstance(value, Layers) else [value]) for rule in _rules(layer))
    found = {(site, own): meant for site, own, meant in (map(_name, rule) for rule in rules)}
    if not all(own and meant for (_, own), meant in found.items()):
        raise ValueError("a label and its class each need a name")
    return [(*key, meant) for key, meant in found.items()]


def _rules(value: Any) -> Iterator[Any]:
    """From a table, its TOML text, or the rules as a run has stored them."""
    if isinstance(value, str):
        value = parse_toml(f"table = {value or '{}'}")["table"]
    if isinstance(value, dict):
        for key, part in value.items():
            site, pairs = (key, part) if isinstance(part, dict) else ("", {key: part})
            yield from ((site, *pair) for pair in pairs.items())
    elif isinstance(value, list | tuple) and all(isinstance(r, list | tuple) and len(r) == 3 for r in value):
        yield from value
    else:
        raise ValueError(_FORM)


def _name(value: Any) -> str:
    if type(value) not in (str, int):
        raise ValueError(_FORM)
    return unicodedata.normalize("NFC", str(value))


Renames = Annotated[tuple[tuple[str, str, str], ...], BeforeValidator(_renames)]
"""Each is a site, or "" for all, its label, and the class. No table, since a label may hold dots."""
