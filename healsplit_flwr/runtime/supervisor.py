"""Runs `engine`, or `flwr run` with a private SuperLink if asked, and leaves no process behind.

It is a process of its own so that it outlives even a `kill -9` of the command that started it. That command
writes one line of JSON to it and keeps the pipe open for as long as the run is wanted.
"""

import ctypes
import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from healsplit_flwr.runtime.superlink import is_alive, start_superlink
from healsplit_flwr.runtime.workspace import CONNECTION

_PR_SET_CHILD_SUBREAPER = 36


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
    if os.environ["RAY_ADDRESS"] == "local":  # Ray runs any caller's code, and other accounts reach loopback.
        os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    try:
        if orders["channel"]:
            _run_engine(orders, unwanted)
        else:
            _run(orders, home, unwanted)
    finally:
        _end_descendants()
        shutil.rmtree(home, ignore_errors=True)


def _run(orders: dict[str, Any], home: Path, unwanted: threading.Event) -> None:
    command, watched = ["flwr", "run", orders["app"], CONNECTION, "--stream"], []
    if federation := orders["federation"]:
        watched.append(start_superlink(home, _start_command)[0])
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
    while run.poll() is None and all(map(is_alive, watched)) and not unwanted.wait(0.1):
        pass
    if not federation and run_ids and unwanted.is_set():  # On a shared SuperLink the run would go on.
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(["flwr", "stop", run_ids[0], CONNECTION], stdin=subprocess.DEVNULL, timeout=30)
    relaying.join(0.5)


def _run_engine(orders: dict[str, Any], unwanted: threading.Event) -> None:
    command = [sys.executable, "-P", "-m", "healsplit_flwr.runtime.engine", json.dumps(orders)]
    engine = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[orders["channel"]])
    while engine.poll() is None and not unwanted.wait(0.1):
        pass


def _start_command(command: list[str]) -> psutil.Process:
    environment = os.environ | {"FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.5"}
    return psutil.Popen(command, stdin=subprocess.DEVNULL, env=environment)


def _end_descendants() -> None:
    """Nothing here has state worth a graceful stop: a run resumes from its checkpoint."""
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)


if __name__ == "__main__":
    main()
