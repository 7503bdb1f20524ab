"""Settings as Python programs pass them, turned into what a settings file can hold."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from healsplit_flwr.config.base import Group
from healsplit_flwr.errors import HealSplitError

Refer = Callable[[Any], str]
"""Names a function or class for other processes."""


def plain_settings(settings: Mapping[str, Any], refer: Refer) -> dict[str, Any]:
    """Convert keywords at any depth. A keyword that is None was not given."""
    plain = {key: _plain(value, key, refer) for key, value in settings.items() if value is not None}
    if isinstance(plain.get("attack"), list):
        plain["attack"] = "+".join(map(str, plain["attack"])) or "none"
    return plain


def _plain(value: Any, key: str, refer: Refer) -> Any:
    if isinstance(value, Group):
        value = value.model_dump(exclude_unset=True)  # So that it overrides no more of a file than it names.
    if isinstance(value, np.floating):
        return float(str(value))  # `item` would turn a float32 0.2 into 0.20000000298.
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(name): _plain(part, f"{key}.{name}", refer) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part, key, refer) for part in value]
    try:
        return refer(value)
    except HealSplitError as error:
        raise HealSplitError(f"Bad value for {key!r}: {error}") from None
