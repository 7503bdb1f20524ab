"""Errors that a user can act on. The command line shows them without a traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_LONGEST = 300
_STEERING = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class HealSplitError(Exception):
    """A problem with the user's settings, files or environment. The message says what to do."""

    def __str__(self) -> str:
        return printable(super().__str__(), keep="\n")


def printable(text: object, keep: str = "") -> str:
    """Spell out what would steer a terminal or break a line, and bytes that are not text."""
    return _STEERING.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], str(text))


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> HealSplitError:
    """Build the error for a name that is not among `choices`, pointing at a near one."""
    choices = list(choices)
    if not choices:
        return HealSplitError(f"Unknown {kind} {shortened(name)}: there are none to choose from.")
    spellings = {_folded(c.rpartition(".")[2]): c for c in choices} | {_folded(c): c for c in choices}
    typed = _folded(name[:_LONGEST])
    begun = [spelling for spelling in spellings if len(typed) > 2 and spelling.startswith(typed)]
    near = get_close_matches(typed, spellings, n=1, cutoff=0.7) or begun
    hint = f" Did you mean {spellings[near[0]]!r}?" if near else ""
    listing = f" Choices: {', '.join(choices)}." if len(choices) <= 20 else ""
    return HealSplitError(f"Unknown {kind} {shortened(name)}.{hint}{listing}")


def shortened(value: object) -> str:
    """A value as a message quotes it."""
    text = repr(value)
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 40]} ... {text[-35:]}"


def last_line(text: str) -> str:
    """The line of a traceback that names the cause, fit for a terminal."""
    line = text.strip().rpartition("\n")[2].strip()
    line = line if len(line) <= _LONGEST else f"{line[:_LONGEST]} ..."
    return "".join(letter if letter.isprintable() else " " for letter in line)


def _folded(name: str) -> str:
    return name.lower().replace("_", "-")
