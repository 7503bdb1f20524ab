"""docs/api.md against the code."""

import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import healsplit_flwr
from healsplit_flwr.flower import HealSplitStrategy, train_half
from healsplit_flwr.flower.strategy import _SETTINGS

PAGE = (Path(__file__).parents[2] / "docs/api.md").read_text()
LISTED = {
    module: re.findall(r"`(\w+)`", names)
    for module, names in re.findall(r"^\| `(healsplit_flwr[\w.]*)` \|([^|]*)\|", PAGE, re.M)
}
PARTLY_PUBLIC = {"healsplit_flwr.types", "healsplit_flwr.config", "healsplit_flwr.models.store"}
PUBLIC = {"healsplit_flwr", "healsplit_flwr.flower", "healsplit_flwr.attacks", "healsplit_flwr.defense"}


@pytest.mark.parametrize("name", sorted(PUBLIC | PARTLY_PUBLIC | LISTED.keys()))
def test_the_page_lists_what_a_module_exports(name):
    module = importlib.import_module(name)
    assert LISTED[name] and all(callable(getattr(module, listed)) for listed in LISTED[name])
    assert name in PARTLY_PUBLIC or sorted(LISTED[name]) == sorted(module.__all__)


@pytest.mark.parametrize(
    "call", [healsplit_flwr.run, healsplit_flwr.audit, healsplit_flwr.open_run, HealSplitStrategy, train_half]
)
def test_the_page_shows_each_signature(call):
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(call).parameters.values()]
    assert f"`{call.__name__}{inspect.Signature(parameters)}`" in PAGE


def test_the_page_lists_the_strategys_settings():
    (row,) = re.findall(r"^\| `settings` \|(.*)", PAGE, re.M)
    assert {*re.findall(r"`(\w+)`", row), "model"} == set(_SETTINGS)


def test_importing_the_package_loads_no_library():
    heavy = "{'torch', 'flwr', 'pandas', 'numpy', 'pydantic'}"
    code = f"import sys, healsplit_flwr as h; print({heavy} & sys.modules.keys(), 'run' in dir(h))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set() True\n"


def test_no_module_hides_a_public_name():
    modules = {module.name for module in pkgutil.iter_modules(healsplit_flwr.__path__)}
    assert not modules & set(healsplit_flwr.__all__)
