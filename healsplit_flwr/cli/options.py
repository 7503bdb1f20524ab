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

_FLAGS = {
    "dataset": "A data set from `healsplit list`, or file.py:function.",
    "data_dir": "The data set's folder, or its file.",
    "model": "A model from `healsplit list`, a Hugging Face id, a folder, or file.py:function.",
    "image_size": "The side of an image in pixels; 0 is the model's or the data set's own.",
    "start_from": "An earlier run, whose model this one starts from.",
    "corrections": "A table of findings with a column accept, or a folder of them.",
    "clients": "The number of simulated clients.",
    "rounds": "The number of rounds.",
    "samples_per_round": "The most that a client draws in a round; 0 is all.",
    "strategy": "A strategy from `healsplit list`, or file.py:Class.",
    "attack": "Attacks joined by +, or none. dp is data poisoning; `healsplit list` has all.",
    "malicious_ratio": "The fraction of clients that attack.",
    "poison_ratio": "The fraction of an attacker's samples that it poisons.",
    "partition": "iid, q, dirichlet or site.",
    "q": "For the partition q: the chance that a sample goes to its class's group.",
    "seed": "Decides every random choice.",
    "out": "The run folder; by default a new one under runs/.",
}


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's first parameter, `layers`, by the common settings' flags, --config and --set."""

    def parameter(name: str, annotation: Any) -> inspect.Parameter:
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

    # Flags stay text, so that a bad value gets the same message as in a file.
    added = [parameter(name, Annotated[str | None, _option(name, text)]) for name, text in _FLAGS.items()]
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


def _option(name: str, text: str) -> Any:
    default = Settings.model_fields[name].default
    return typer.Option(
        metavar="VALUE",
        help=text,
        show_default="dp+sp; none on your own data" if name == "attack" else str(default) or False,
    )
