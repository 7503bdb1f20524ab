"""The behavior that every group of settings shares."""

import re
import tomllib
from datetime import date, time
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, field_validator

G = TypeVar("G", bound="Group")
DEEPEST = 16
LONGEST_SECONDS = 1e9
_LARGEST_INT, _LARGEST_FLOAT = 2**63 - 1, 1e30
"""What TOML holds, and what leaves room in a float32. A larger float is cut down to it."""


def _inline_table(value: Any) -> Any:
    """Flower's run config holds scalars only, so a table may also arrive as TOML text."""
    table = parse_toml(f"table = {value or '{}'}")["table"] if isinstance(value, str) else value
    _require_storable(table)
    return table


def parse_toml(text: str) -> dict[str, Any]:
    """Anything wrong with it is a ValueError."""
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("its lists or tables are nested too deeply") from None


def whole_number(value: Any) -> Any:
    """Read the text of a flag, for a setting that is one of a few numbers."""
    return int(value) if isinstance(value, str) and value.strip().isdecimal() else value


def _require_storable(value: Any, depth: int = 0) -> None:
    if depth > DEEPEST:
        raise ValueError("it is nested too deeply")
    if isinstance(value, dict | list | tuple):
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            _require_storable(part, depth + 1)
    elif isinstance(value, str) and re.search("[\0\ud800-\udfff]", value):
        raise ValueError("it holds bytes that are not UTF-8 text; rename a file or folder of that name")
    elif isinstance(value, date | time):
        raise ValueError("put a date or a time in quotes")


Options = Annotated[dict[str, Any], BeforeValidator(_inline_table)]


class Group(BaseModel):
    """Frozen, validated settings. Keys take dashes in files and flags, underscores in Python."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        alias_generator=lambda name: name.replace("_", "-"),
        validate_by_name=True,
        serialize_by_alias=True,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,  # They become docs/settings.md and the flags' help.
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_misfits(cls, value: Any, info: Any) -> Any:
        if isinstance(value, bool) and cls.model_fields[info.field_name].annotation in (int, float):
            raise ValueError("expected a number")
        _require_storable(value)
        return value

    @field_validator("*")
    @classmethod
    def _bound_numbers(cls, value: Any) -> Any:
        if type(value) is int and abs(value) > _LARGEST_INT:
            raise ValueError(f"expected at most {_LARGEST_INT:.3g}")
        return max(-_LARGEST_FLOAT, min(value, _LARGEST_FLOAT)) if type(value) is float else value

    def only(self, group: type[G], **changes: Any) -> G:
        """Copy the settings that `group` declares, and no others."""
        shared = group.model_fields.keys() & type(self).model_fields.keys()
        return group(**{name: getattr(self, name) for name in shared} | changes)
