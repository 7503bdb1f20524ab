"""The environment that keeps Flower and Ray from sending anything off the machine.

Run as a program, it prints that environment as a shell command.
"""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

QUIET_FLOWER = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}
"""Without these, Flower sends telemetry, looks for updates and reinstalls torch for each run."""
QUIET = QUIET_FLOWER | {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ADDRESS": "local",
}
"""These keep Ray on loopback too."""
RAY_BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
"""Ray queries cloud metadata addresses, even with usage statistics off, unless this is in the home folder."""

_HUB_PLACES = ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN_PATH")


@contextmanager
def environment_kept() -> Iterator[None]:
    """Undo what the block does to this process's environment. Libraries set variables as they load."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def loopback_unproxied(variables: Mapping[str, str]) -> dict[str, str]:
    """Programs differ in which spelling of the variable they prefer, so both get all exceptions."""
    names = ("no_proxy", "NO_PROXY")
    hosts = [host.strip() for name in names for host in variables.get(name, "").split(",") if host.strip()]
    merged = "*" if "*" in hosts else ",".join(dict.fromkeys(["127.0.0.1", "localhost", *hosts]))
    return dict.fromkeys(names, merged)


def hub_places(variables: Mapping[str, str]) -> dict[str, str]:
    """Where Hugging Face keeps its files, spelled out for a process with another home and working folder."""
    given = {"XDG_CACHE_HOME": "~/.cache"} | {
        name: variables[name] for name in _HUB_PLACES if variables.get(name)
    }
    return {
        name: str(Path(os.path.expandvars(place)).expanduser().absolute()) for name, place in given.items()
    }


def as_export(variables: Mapping[str, str]) -> str:
    return shlex.join(["export", *(f"{name}={value}" for name, value in variables.items())])


if __name__ == "__main__":
    print(as_export(QUIET | loopback_unproxied(os.environ) | hub_places(os.environ)))
