"""Runs `flwr run`, with a private SuperLink if asked, and leaves no process behind.

It is a process of its own so that it outlives even a `kill -9` of the command that started it. That command
writes one line of JSON to it and keeps the pipe open for as long as the run is wanted.
"""

import ctypes
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from healsplit_flwr.runtime.workspace import CONNECTION, write_connection

_PR_SET_CHILD_SUBREAPER = 36
_START_SECONDS = 120
_LINK_ATTEMPTS = 3


def main() -> None:
    orders = json.loads(sys.stdin.readline())
    home, unwanted = Path(orders["home"]), threading.Event()

    def await_end_of_input() -> None:
        os.read(sys.stdin.fileno(), 1)
        unwanted.set()

    threading.Thread(target=await_end_of_input, daemon=True).start()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: unwanted.set())
    if sys.platform == "linux":  # Orphans, such as Ray's daemons, then become children of this process.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        _run(orders, home, unwanted)
    finally:
        _end_descendants()
        shutil.rmtree(home, ignore_errors=True)


def _run(orders: dict[str, Any], home: Path, unwanted: threading.Event) -> None:
    command, watched = ["flwr", "run", orders["app"], CONNECTION, "--stream"], []
    if federation := orders["federation"]:
        watched.append(_start_superlink(home, unwanted))
        command += ["--federation-config", federation]
    run = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    run_ids: list[str] = []

    def relay() -> None:
        assert run.stdout
        for line in run.stdout:
            run_ids.extend(re.findall(r"started run (\d+)", line.decode(errors="replace")))
            with suppress(OSError):  # A full disk must not block the run on a full pipe.
                os.write(sys.stdout.fileno(), line)

    relaying = threading.Thread(target=relay, daemon=True)
    relaying.start()
    while all(process.poll() is None for process in [run, *watched]) and not unwanted.wait(0.1):
        pass
    if not federation and run_ids and unwanted.is_set():  # On a shared SuperLink the run would go on.
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(["flwr", "stop", run_ids[0], CONNECTION], stdin=subprocess.DEVNULL, timeout=30)
    relaying.join(0.5)


def _start_superlink(home: Path, unwanted: threading.Event) -> subprocess.Popen[bytes]:
    for _ in range(_LINK_ATTEMPTS):  # Another process may take the free port first.
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        flags = ["--insecure", "--simulation", "--disable-runtime-dependency-installation"]
        link = subprocess.Popen(
            ["flower-superlink", *flags, "--host", "127.0.0.1", "--port", str(port)],
            stdin=subprocess.DEVNULL,
            env=os.environ | {"FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.5"},
        )
        deadline = time.monotonic() + _START_SECONDS
        while link.poll() is None and time.monotonic() < deadline:
            if unwanted.wait(0.1):
                sys.exit(1)
            with suppress(psutil.Error):
                sockets = psutil.Process(link.pid).net_connections()
                if any(entry.status == psutil.CONN_LISTEN and entry.laddr.port == port for entry in sockets):
                    write_connection(home, {"address": f"127.0.0.1:{port}", "insecure": True})
                    return link
    sys.exit("The SuperLink did not start.")


def _end_descendants() -> None:
    """Nothing here has state worth a graceful stop: a run resumes from its checkpoint."""
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)


if __name__ == "__main__":
    main()
