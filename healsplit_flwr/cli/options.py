"""What the commands share: the flags for settings, and the check of paths."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from healsplit_flwr.config import Settings
from healsplit_flwr.config.sources import parse_assignment, read_toml
from healsplit_flwr.support.paths import user_path

Layers = list[dict[str, Any]]
Assignments = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting.")]

_FLAGS = ["dataset", "data_dir", "model", "image_size", "start_from", "corrections", "clients", "rounds"]
_FLAGS += ["samples_per_round", "strategy", "attack", "malicious_ratio", "poison_ratio", "partition", "q"]
_FLAGS += ["seed", "out"]


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's first parameter, `layers`, by the common settings' flags, --config and --set."""

    def parameter(name: str, annotation: Any) -> inspect.Parameter:
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

    # Flags stay text, so that a bad value gets the same message as in a file.
    added = [parameter(name, Annotated[str | None, _option(name)]) for name in _FLAGS]
    added.append(
        parameter("config", Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Settings.")])
    )
    added.append(parameter("assignments", Assignments))
    own = [p.replace(kind=p.KEYWORD_ONLY) for p in list(inspect.signature(command).parameters.values())[1:]]

    @functools.wraps(command)
    def wrapper(*, config: Path | None, assignments: list[str] | None, **values: Any) -> None:
        flags = {name: value for name in _FLAGS if (value := values.pop(name)) is not None}
        layers = [read_toml(config) if config else {}, flags, *map(parse_assignment, assignments or ())]
        command([layer for layer in layers if layer], **values)

    wrapper.__signature__ = inspect.Signature(added + own)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {p.name: p.annotation for p in added + own}
    return wrapper


def with_checked_paths(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def wrapper(**values: Any) -> None:
        command(**{name: user_path(v) if isinstance(v, Path) else v for name, v in values.items()})

    return wrapper


def _option(name: str) -> Any:
    field = Settings.model_fields[name]
    return typer.Option(metavar="VALUE", help=field.description, show_default=str(field.default) or False)
