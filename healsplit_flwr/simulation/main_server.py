"""Starting the main server of a simulation."""

import json
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from healsplit_flwr.config import Limits, Settings
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.forking import forked
from healsplit_flwr.support.imports import importing
from healsplit_flwr.transport.channel import Endpoint

if TYPE_CHECKING:
    from healsplit_flwr.transport.control import Control

LOG = "main-server.log"


@contextmanager
def local_main_server(limits: Limits, log: Path, host: str = "127.0.0.1") -> "Iterator[Control]":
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
            json.dumps({"credential": credential, "limits": limits.model_dump(), "host": host}),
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
    return local_main_server(limits_for(settings), folder / LOG, settings.ray.main_server_host)


def limits_for(settings: Settings) -> Limits:
    """A large Ray cluster may run all clients at once."""
    return settings.limits.only(Limits, streams=max(settings.limits.streams, settings.clients))
