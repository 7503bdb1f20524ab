"""A throw-away home, app and configuration for Flower's commands."""

import json
import os
import sysconfig
from collections.abc import Mapping
from pathlib import Path

import tomli_w

from healsplit_flwr.config.hosts import COORDINATOR_VARIABLE
from healsplit_flwr.support.cache import cache_root
from healsplit_flwr.support.environment import QUIET, RAY_BOOTSTRAP_FILE, hub_places
from healsplit_flwr.support.plugins import SEARCH_VARIABLE, search_folders

CONNECTION = "healsplit"
TUNING = {
    # glibc would hand a worker's activations back to the system after each batch, and fault them in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**26),
    # Ray would keep a record of every client's round, for a dashboard that is not running.
    "RAY_task_events_report_interval_ms": "0",
}
"""The user's own values win."""


def private_environment(home: Path) -> dict[str, str]:
    """Prepare `home`, and return the environment for any process that starts Flower or Ray."""
    (home / RAY_BOOTSTRAP_FILE).write_text("{}\n")
    for entry in Path.home().glob(".*"):  # Libraries keep settings and tokens there, as Ray does a cluster's.
        (home / entry.name).symlink_to(entry)
    inherited = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    inherited.pop(COORDINATOR_VARIABLE, None)
    # What was found through the user's home or working folder must be found from here too.
    search = [os.path.abspath(part) for part in os.environ.get("PYTHONPATH", "").split(os.pathsep) if part]  # noqa: PTH100
    private = {
        "HOME": str(home),
        "FLWR_HOME": str(home / "flwr"),
        "RAY_TMPDIR": str(home),
        "HEALSPLIT_CACHE": str(cache_root()),
        "PYTHONUSERBASE": sysconfig.get_config_var("userbase"),
        "PYTHONPATH": os.pathsep.join(search),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]),
        SEARCH_VARIABLE: json.dumps(search_folders()),
        "PYTHONUNBUFFERED": "1",
        "NO_COLOR": "1",
    }
    return TUNING | inherited | QUIET | hub_places(os.environ) | private


def write_connection(home: Path, connection: Mapping[str, str | bool]) -> None:
    (home / "flwr").mkdir(exist_ok=True)
    config = {"superlink": {"default": CONNECTION, CONNECTION: dict(connection)}}
    (home / "flwr" / "config.toml").write_text(tomli_w.dumps(config))


def write_app(home: Path, run_config: Mapping[str, str], *, apps: tuple[str, str] | None = None) -> Path:
    """The app holds no code: it points to the installed package, so it works without a checkout."""
    server, client = apps or (f"healsplit_flwr.runtime.{app}:app" for app in ("server_app", "client_app"))
    components = {"serverapp": server, "clientapp": client}
    app = {"publisher": "healsplit", "components": components, "config": dict(run_config)}
    project = {"name": "healsplit", "version": "1.0.0", "description": "HealSplit", "license": "Apache-2.0"}
    (home / "app").mkdir()
    (home / "app" / "pyproject.toml").write_text(
        tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})
    )
    return home / "app"
