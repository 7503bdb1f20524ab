"""A simulation's private SuperLink."""

import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from healsplit_flwr.runtime.workspace import write_connection

_START_SECONDS = 120
_ATTEMPTS = 3


def start_superlink(home: Path, start: Callable[[list[str]], psutil.Process]) -> tuple[psutil.Process, str]:
    """Have `start` run its command on a free port of loopback. Return it and its address once it listens."""
    for _ in range(_ATTEMPTS):  # Another process may take the free port first.
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        flags = ["--insecure", "--simulation", "--disable-runtime-dependency-installation"]
        link = start(["flower-superlink", *flags, "--host", "127.0.0.1", "--port", str(port)])
        deadline = time.monotonic() + _START_SECONDS
        while is_alive(link) and time.monotonic() < deadline:
            time.sleep(0.05)
            with suppress(psutil.Error):
                sockets = link.net_connections()
                if any(entry.status == psutil.CONN_LISTEN and entry.laddr.port == port for entry in sockets):
                    write_connection(home, {"address": (address := f"127.0.0.1:{port}"), "insecure": True})
                    return link, address
    sys.exit("The SuperLink did not start.")


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
