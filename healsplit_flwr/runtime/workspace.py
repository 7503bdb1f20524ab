"""A throw-away home, app and configuration for Flower's commands, and their supervisor."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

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
_LONGEST_HOME = 36
"""Ray puts sockets under it, and the path of a socket may not exceed 107 bytes."""


def new_home() -> Path:
    short = len(tempfile.gettempdir()) + len("/hs-12345678") <= _LONGEST_HOME
    return Path(tempfile.mkdtemp(prefix="hs-", dir=None if short else "/tmp"))


@contextmanager
def supervised(
    home: Path, orders: Mapping[str, Any], environment: Mapping[str, str], output: IO[bytes], channel: int = 0
) -> Iterator[subprocess.Popen[str]]:
    """Start the supervisor. It ends all its processes, and removes `home`, when the block ends."""
    supervisor = subprocess.Popen(
        [sys.executable, "-P", "-m", "healsplit_flwr.runtime.supervisor"],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        env=environment,
        start_new_session=True,
        pass_fds=[channel] if channel else [],
        text=True,
    )
    assert supervisor.stdin
    try:
        print(
            json.dumps({**orders, "home": str(home), "channel": channel}), file=supervisor.stdin, flush=True
        )
        yield supervisor
    finally:
        supervisor.stdin.close()
        supervisor.wait()


def private_environment(home: Path, cluster: str = "") -> dict[str, str]:
    """Prepare `home`, and return the environment for any process that starts Flower, or Ray on `cluster`."""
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
    environment = TUNING | inherited | QUIET | hub_places(os.environ) | private
    if cluster:
        environment["RAY_ADDRESS"] = cluster
        if not cluster.startswith(("127.", "localhost:")):
            del environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]  # It keeps Ray on loopback.
    return environment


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
