"""The built-in names, readable without torch. `make choices` copies them from the registries."""

import tomllib
from functools import cache
from pathlib import Path

from healsplit_flwr.config.settings import Settings
from healsplit_flwr.errors import HealSplitError, unknown_name
from healsplit_flwr.support.plugins import is_reference

FILE = Path(__file__).with_suffix(".toml")


@cache
def choices() -> dict[str, dict[str, str]]:
    """For each kind, each name's summary."""
    return tomllib.loads(FILE.read_text())


def check_choices(settings: Settings) -> None:
    """Refuse a mistyped name at once. References and pretrained models are checked when they are loaded."""
    named = [("data set", settings.dataset), ("strategy", settings.strategy)]
    named += [("attack", name) for name in settings.attack.split("+")]
    for kind, name in named:
        if name not in choices()[kind] and not is_reference(name):
            raise unknown_name(kind, name, choices()[kind])
    if (
        (model := settings.model).isidentifier()
        and model not in choices()["model"]
        and not Path(model[:255]).is_dir()
    ):
        raise unknown_model(model)


def unknown_model(name: str) -> HealSplitError:
    return HealSplitError(
        f"{unknown_name('model', name, choices()['model'])} For a pretrained one, give a Hugging Face id "
        "or a folder. For your own, give module:function or file.py:function."
    )
