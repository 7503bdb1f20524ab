"""Errors that a user can act on. The command line shows them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class HealSplitError(Exception):
    """A problem with the user's settings, files or environment. The message says what to do."""


def unknown_name(kind: str, name: str, choices: Iterable[str]) -> HealSplitError:
    """Build the error for a name that is not among `choices`, pointing at the nearest one."""
    choices = list(choices)
    if not choices:
        return HealSplitError(f"Unknown {kind} {name!r}: there are none to choose from.")
    nearest = get_close_matches(name.lower(), choices, n=1, cutoff=0)[0]
    listing = f" Choices: {', '.join(choices)}." if len(choices) <= 20 else ""
    return HealSplitError(f"Unknown {kind} {name!r}. Did you mean {nearest!r}?{listing}")
