"""One `flwr run`, from start to clean-up."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from healsplit_flwr.config import Settings
from healsplit_flwr.config.hosts import CoordinatorFile
from healsplit_flwr.runtime.capacity import federation_config
from healsplit_flwr.runtime.workspace import private_environment, write_app, write_connection

_LONGEST_HOME = 36
"""Ray puts sockets under it, and the path of a socket may not exceed 107 bytes."""


def flwr_run(
    run_config: Mapping[str, str],
    target: Settings | CoordinatorFile,
    *,
    log: Path,
    tick: Callable[[], None],
    apps: tuple[str, str] | None = None,
) -> None:
    """Run on a deployment, or on a private simulation sized for `target`, calling `tick` meanwhile.

    Flower does not say whether the run succeeded: look in the run folder.
    """
    short = len(tempfile.gettempdir()) + len("/hs-12345678") <= _LONGEST_HOME
    home = Path(tempfile.mkdtemp(prefix="hs-", dir=None if short else "/tmp"))
    app = write_app(home, run_config, apps=apps)
    orders = {"home": str(home), "app": str(app), "federation": ""}
    environment = private_environment(home)
    if isinstance(target, Settings):
        orders["federation"] = federation_config(target, gpu=_has_gpu(target))
        if target.ray.address:
            environment["RAY_ADDRESS"] = target.ray.address
            if not target.ray.address.startswith(("127.", "localhost:")):
                del environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]  # It keeps Ray on loopback.
    else:
        trust = {"root-certificates": str(target.authority)} if target.authority else {"insecure": True}
        write_connection(home, {"address": target.superlink, **trust})
    with log.open("ab") as output:
        supervisor = subprocess.Popen(
            [sys.executable, "-P", "-m", "healsplit_flwr.runtime.supervisor"],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=environment,
            start_new_session=True,
            text=True,
        )
    assert supervisor.stdin
    try:
        print(json.dumps(orders), file=supervisor.stdin, flush=True)
        while supervisor.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                supervisor.wait(0.5)
            tick()
    finally:
        supervisor.stdin.close()
        supervisor.wait()


def _has_gpu(settings: Settings) -> bool:
    if settings.device == "cpu":
        return False
    from healsplit_flwr.support.compute import find_device  # Importing torch would slow every command.

    return find_device(settings.device) == "cuda"
