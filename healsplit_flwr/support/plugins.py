"""Load a user's class or function from `package.module:name` or `path/to/file.py:name`."""

import hashlib
import importlib
import importlib.util
import inspect
import json
import os
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from healsplit_flwr.errors import HealSplitError, unknown_name
from healsplit_flwr.support.paths import user_path

T = TypeVar("T")
SEARCH_VARIABLE = "HEALSPLIT_PLUGIN_FOLDERS"
"""Hands `search_folders` on to a run's processes, as JSON."""
_FILE_MODULE = "healsplit_plugin_"
being_imported: ContextVar[str] = ContextVar("being_imported", default="")
"""The plug-in whose top level is running."""


def is_reference(name: str) -> bool:
    return ":" in name


def absolute_reference(name: str) -> str:
    """Make a file reference independent of the working directory; leave any other name as it is."""
    location, _, attribute = name.rpartition(":")
    return f"{user_path(location).resolve()}:{attribute}" if location.endswith(".py") else name


def search_folders() -> list[str]:
    """Where the process that started the run finds plug-ins: its search path, then its working folder."""
    if inherited := os.environ.get(SEARCH_VARIABLE):
        return list(json.loads(inherited))
    return [str(Path(folder).absolute()) for folder in [*sys.path, "."]]


def forget_files() -> None:
    """Have plug-in files read anew: a notebook's user edits them between runs."""
    for name in [name for name in list(sys.modules) if name.startswith(_FILE_MODULE)]:
        del sys.modules[name]


def load_reference(reference: str) -> Any:
    location, _, attribute = reference.rpartition(":")
    for folder in search_folders():
        if folder not in sys.path:
            sys.path.append(folder)  # At the end, where it shadows nothing.
    outer = being_imported.set(location)
    try:
        module = _import_file(location) if location.endswith(".py") else importlib.import_module(location)
    except (Exception, SystemExit) as error:
        raise HealSplitError(f"Cannot import {location!r}: {type(error).__name__}: {error}") from error
    finally:
        being_imported.reset(outer)
    if not hasattr(module, attribute):
        names = [name for name, value in vars(module).items() if callable(value) and name[0] != "_"]
        raise unknown_name(f"name in {location}", attribute, names)
    return getattr(module, attribute)


def construct(factory: Callable[..., T], options: Mapping[str, Any], *, name: str) -> T:
    """Call `factory` with options from the settings, where a dash may stand for an underscore."""
    arguments = {key.replace("-", "_"): value for key, value in options.items()}
    parameters = inspect.signature(factory).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in arguments.keys() - parameters.keys():
            raise unknown_name(f"option of {name}", key, parameters)
    try:
        return factory(**arguments)
    except (TypeError, ValueError) as error:
        raise HealSplitError(f"Cannot build {name} with the options {dict(options)}: {error}") from error


def _import_file(location: str) -> ModuleType:
    path = Path(location).expanduser().resolve(strict=True)
    name = f"{_FILE_MODULE}{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # As for a script, the file may import its neighbors.
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
