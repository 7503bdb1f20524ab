"""The behavior that every group of settings shares."""

import tomllib
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

G = TypeVar("G", bound="Group")


def _inline_table(value: Any) -> Any:
    """Flower's run config holds scalars only, so a table may also arrive as TOML text."""
    return tomllib.loads(f"table = {value or '{}'}")["table"] if isinstance(value, str) else value


Options = Annotated[dict[str, Any], BeforeValidator(_inline_table)]


def later(default: Any, **bounds: Any) -> Any:
    """A setting that release 0.1.0 lacks. Its sites refuse unknown keys, so the default is never written."""
    return Field(default=default, exclude_if=lambda value: value == default, **bounds)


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
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_boolean_numbers(cls, value: Any, info: Any) -> Any:
        if isinstance(value, bool) and cls.model_fields[info.field_name].annotation in (int, float):
            raise ValueError("expected a number")
        return value

    def only(self, group: type[G], **changes: Any) -> G:
        """Copy the settings that `group` declares, and no others."""
        shared = group.model_fields.keys() & type(self).model_fields.keys()
        return group(**{name: getattr(self, name) for name in shared} | changes)
