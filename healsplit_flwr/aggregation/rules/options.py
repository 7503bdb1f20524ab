"""Checks of a rule's options, which arrive from a settings file with any type."""

from numbers import Integral

from healsplit_flwr.errors import HealSplitError


def require_count(name: str, value: object, *, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise _refusal(name, value, f"a whole number, {least} or more")


def require_positive(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < float("inf"):
        raise _refusal(name, value, "a finite number above 0")


def require_fraction(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1:
        raise _refusal(name, value, "a number from 0 up to, but not including, 1")


def _refusal(name: str, value: object, expected: str) -> HealSplitError:
    return HealSplitError(f"The strategy option {name} must be {expected}, not {value!r}.")
