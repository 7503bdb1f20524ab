"""Starting the main server of a simulation."""

import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from healsplit_flwr.config import Limits, Settings
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.forking import forked
from healsplit_flwr.support.imports import importing
from healsplit_flwr.transport.channel import Endpoint

if TYPE_CHECKING:
    from healsplit_flwr.transport.control import Control

LOG = "main-server.log"
_RAY_SECONDS = 300


@contextmanager
def local_main_server(
    limits: Limits, log: Path, host: str = "127.0.0.1", actors: dict[str, Any] | None = None
) -> "Iterator[Control]":
    """Run a main server on a free port of `host`. It exits when this process does, however that happens."""
    credential = secrets.token_urlsafe(32)
    with (
        log.open("ab") as errors,
        subprocess.Popen(
            forked("healsplit_flwr.main_server.child"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            text=True,
        ) as child,
    ):
        assert child.stdin and child.stdout
        print(
            json.dumps(
                {"credential": credential, "limits": limits.model_dump(), "host": host, "actors": actors}
            ),
            file=child.stdin,
            flush=True,
        )
        with importing():  # While the child does the same.
            from healsplit_flwr.transport.control import Control

        if not (port := child.stdout.readline().strip()).isdigit():
            raise HealSplitError(f"The main server did not start. See {log}.")
        with closing(Control(Endpoint(f"{host}:{port}"), credential)) as control:
            yield control


def main_server_for(settings: Settings, folder: Path) -> "AbstractContextManager[Control]":
    return local_main_server(
        limits_for(settings), folder / LOG, settings.ray.main_server_host, _actors(settings)
    )


def same_main_server(one: Settings, other: Settings) -> bool:
    return (limits_for(one), one.ray, one.device) == (limits_for(other), other.ray, other.device)


def limits_for(settings: Settings) -> Limits:
    """A large Ray cluster may run all clients at once."""
    return settings.limits.only(Limits, streams=max(settings.limits.streams, settings.clients))


def _actors(settings: Settings) -> dict[str, Any] | None:
    """How the main server starts holders on Ray, if it needs any."""
    ray, gpus = settings.ray, settings.device != "cpu"
    if not (ray.holders or ray.address or (gpus and _gpu_count() > 1)):
        return None
    return {"address": ray.address or _flowers_ray(), "count": ray.holders, "gpus": gpus}


def _gpu_count() -> int:
    with importing():
        import torch
    return torch.cuda.device_count()


def _flowers_ray() -> str:
    """Flower's simulation starts Ray on another thread of this process."""
    import ray

    deadline = time.monotonic() + _RAY_SECONDS
    while not ray.is_initialized():
        if time.monotonic() > deadline:
            raise HealSplitError("Flower has not started Ray, which the holders of replicas need.")
        time.sleep(0.1)
    return str(ray.get_runtime_context().gcs_address)
