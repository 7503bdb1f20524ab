"""One `flwr run`, from start to clean-up."""

import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from healsplit_flwr.config import Settings
from healsplit_flwr.config.hosts import CoordinatorFile
from healsplit_flwr.runtime.capacity import federation_config, has_gpu
from healsplit_flwr.runtime.warm import FORKS, reserved
from healsplit_flwr.runtime.workspace import (
    new_home,
    private_environment,
    supervised,
    write_app,
    write_connection,
)


def flwr_run(
    run_config: Mapping[str, str],
    target: Settings | CoordinatorFile,
    *,
    log: Path,
    tick: Callable[[], None],
    apps: tuple[str, str] | None = None,
) -> None:
    """Run on a deployment, or on a private simulation sized for `target`, calling `tick` meanwhile.

    Other `apps` than ours are run by Flower's own commands, unchanged. Flower does not say whether the run
    succeeded: look in the run folder.
    """
    if isinstance(target, Settings) and FORKS and not apps:
        with reserved(target) as runtime:
            runtime.play(run_config, log, tick)
        return
    federation, cluster = "", ""
    if isinstance(target, Settings):
        federation, cluster = federation_config(target, gpu=has_gpu(target)), target.ray.address
    home = new_home()
    orders = {"app": str(write_app(home, run_config, apps=apps)), "federation": federation}
    if isinstance(target, CoordinatorFile):
        trust = {"root-certificates": str(target.authority)} if target.authority else {"insecure": True}
        write_connection(home, {"address": target.superlink, **trust})
    with (
        log.open("ab") as output,
        supervised(home, orders, private_environment(home, cluster), output) as run,
    ):
        while run.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                run.wait(0.5)
            tick()
