"""Settings from files, flags and Flower's run config, with errors that name the key."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import ValidationError

from healsplit_flwr.config.base import DEEPEST, Group, parse_toml
from healsplit_flwr.config.renames import Layers
from healsplit_flwr.config.settings import Settings
from healsplit_flwr.errors import HealSplitError, shortened, unknown_name
from healsplit_flwr.support.paths import BACKSLASHES, user_path
from healsplit_flwr.support.plugins import absolute_reference

G = TypeVar("G", bound=Group)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return parse_toml(user_path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise HealSplitError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        hint = f" {BACKSLASHES}" if re.search(r"hex value|[Ee]scaped", str(error)) else ""
        raise HealSplitError(f"{path} is not TOML in UTF-8: {error}.{hint}") from error


def parse_assignment(text: str) -> dict[str, Any]:
    """Read `key=value`. Options of strategies and attacks are TOML values, or else text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise HealSplitError(f"Expected key=value, not {shortened(text)}.")
    # Any other setting has a type that reads its text, and guessing would turn a folder "1.10" into 1.1.
    if "options." in key or value[:1] in ("'", '"', "["):
        try:
            return {key: parse_toml(f"value = {value}")["value"]}
        except ValueError:
            pass
    return {key: value}


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if f"{prefix}{key}".count(".") > DEEPEST:
            raise HealSplitError(f"The setting {shortened(f'{prefix}{key}')} is nested too deeply.")
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def parse(group: type[G], *layers: Mapping[str, Any]) -> G:
    """Validate layers of nested or dotted keys. A later layer overrides an earlier one."""
    fields = dict(_fields(group))
    open_tables = tuple(f"{name}." for name in fields if name.endswith("-options"))
    nested: dict[str, Any] = {}
    for layer in layers:
        # Its keys are users' labels, whose dots and underscores must stay as they are.
        renames = [key for key in layer if str(key).partition(".")[0] == "labels" and "labels" in fields]
        for key in renames:
            wrapped = reduce(lambda inner, name: {name: inner}, key.split(".", 2)[:0:-1], layer[key])
            nested.setdefault("labels", Layers()).append(wrapped)
        for key, value in flatten({key: value for key, value in layer.items() if key not in renames}):
            *tables, last = path = key.replace("_", "-").split(".")
            if (dotted := ".".join(path)) not in fields and not dotted.startswith(open_tables):
                raise unknown_name("setting", key, fields)
            table = nested
            for name in tables:
                if not isinstance(table.get(name), dict):
                    table[name] = {}
                table = table[name]
            table[last] = value
    with _explained(group):
        return group.model_validate(nested)


def load_settings(*layers: Mapping[str, Any]) -> Settings:
    """Build a run's settings, with paths made absolute: its processes start in other folders."""
    settings = parse(Settings, *layers)
    folders = ("data_dir", "root_dir", "out", "start_from", "corrections")
    absolute = {
        "model": _absolute_model(settings.model),
        "dataset": absolute_reference(settings.dataset),
        "strategy": absolute_reference(settings.strategy),
        "attack": "+".join(absolute_reference(name.strip()) for name in settings.attack.split("+")),
        **{name: str(user_path(path).resolve()) for name in folders if (path := getattr(settings, name))},
    }
    with _explained(Settings):
        return settings.only(Settings, **absolute)


def every_value(group: Group) -> dict[str, Any]:
    """By dotted key."""
    return dict(flatten(group.model_dump()))


def _absolute_model(name: str) -> str:
    """A pretrained model's folder. A plain name is one only if it holds a model: `cnn` stays `cnn`."""
    folder = user_path(name)
    if name and folder.is_dir() and ("/" in name or (folder / "config.json").exists()):
        return str(folder.resolve())
    return absolute_reference(name)


def _fields(group: type[Group], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for field in group.model_fields.values():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Group):
            yield from _fields(field.annotation, f"{prefix}{field.alias}.")
        else:
            yield f"{prefix}{field.alias}", field.annotation


@contextmanager
def _explained(group: type[Group]) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        fields = dict(_fields(group))
        raise HealSplitError("\n".join(_explain(problem, fields) for problem in error.errors())) from None


def _explain(problem: Any, fields: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing":
        return f"The setting {key!r} is missing."
    if isinstance(problem["input"], dict) and key not in fields:  # A group's settings do not fit together.
        return f"In {key or 'the settings'}: {problem['msg'].removeprefix('Value error, ')}."
    if get_origin(fields.get(key)) is Literal and problem["type"] == "literal_error":
        return str(unknown_name(key, str(problem["input"]), map(str, get_args(fields[key]))))
    hint = " Ratios are fractions: 0.2 is 20%." if key.endswith("-ratio") else ""
    cause = problem["msg"].removeprefix("Value error, ")
    cause = 'expected a list, such as ["a", "b"]' if problem["type"] == "tuple_type" else cause
    return f"Bad value {shortened(problem['input'])} for {key!r}: {cause}.{hint}"
