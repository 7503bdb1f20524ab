"""Name a function or class so that another process can load it. The inverse of `plugins.load_reference`."""

import inspect
import subprocess
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from healsplit_flwr.errors import HealSplitError

_REMEDY = "Define it with def or class at the top level of a .py file of its own, and import it from there."
_LOCATE = """
import importlib.util, sys
if spec := importlib.util.find_spec(sys.argv[1]):
    print(*spec.submodule_search_locations or [spec.origin], sep="\\n")
"""


def module_reference(value: Any) -> str:
    """Return `module:name`, for processes that search where this one does."""
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        raise HealSplitError(
            f"a run's other processes cannot be sent an object of type {type(value).__name__}. Pass text, "
            "a number or a path, or else a function or class itself, with its options as settings."
        )
    module, name = sys.modules.get(value.__module__), value.__qualname__
    if "<lambda>" in name:
        problem = "is a lambda"
    elif "." in name:
        problem = "is defined inside a function or class"
    elif value.__module__ == "__main__" or not getattr(module, "__file__", None):
        problem = "is defined in the running script or notebook"
    elif getattr(module, name, None) is not value:
        problem = f"is not what {value.__module__} now holds under that name"
    else:
        return f"{value.__module__}:{name}"
    raise HealSplitError(f"{name} {problem}, so a run's other processes cannot import it. {_REMEDY}")


def lasting_reference(value: Any) -> str:
    """Prefer a name that a later process can load too, since it is stored with the run and its model."""
    reference = module_reference(value)
    file = Path(str(sys.modules[value.__module__].__file__)).resolve()
    top = value.__module__.partition(".")[0]
    places = _found_by_a_new_process(top)
    if any(map(file.is_relative_to, places)):
        return reference
    # A package's file may not work when loaded alone. A run's processes are told this one's search path.
    if sys.modules[value.__module__].__package__ and not places and PathFinder.find_spec(top):
        return reference
    return f"{file}:{value.__qualname__}"


def _found_by_a_new_process(top: str) -> list[Path]:
    """This process cannot tell what is installed from what a script or notebook added to `sys.path`."""
    command = [sys.executable, "-P", "-c", _LOCATE, top]
    found = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    return [Path(line).resolve() for line in found.stdout.splitlines()]
