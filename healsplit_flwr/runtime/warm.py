"""A simulation's processes, which start before their first run is ready and may stay for the next."""

import atexit
import json
import os
import secrets
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from multiprocessing import Pipe
from pathlib import Path

import psutil

from healsplit_flwr.config import Settings
from healsplit_flwr.runtime.capacity import federation_config, has_gpu
from healsplit_flwr.runtime.superlink import is_alive
from healsplit_flwr.runtime.turns import TURN_VARIABLE
from healsplit_flwr.runtime.workspace import new_home, private_environment, supervised, write_app

FORKS = sys.platform == "linux"
"""Elsewhere a fork is not safe, and Flower's own commands start anew for each run."""
IDLE_SECONDS = 300.0
_APPS = "healsplit_flwr.runtime.served_app:app", "healsplit_flwr.runtime.client_app:app"
_reserved: ContextVar["Runtime | None"] = ContextVar("reserved", default=None)
_idle: list["Runtime"] = []


class Runtime:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._conditions = settings, _conditions(settings)
        self._open, self._home = ExitStack(), Path()
        self._started, self._logged = False, 0
        self._processes: list[psutil.Process] = []
        """Those of a runtime that may serve another run."""

    def start(self) -> None:
        if self._started:
            return
        settings, self._started = self._settings, True
        federation = federation_config(settings, gpu=has_gpu(settings))
        self._channel, theirs = Pipe()
        self._open.enter_context(self._channel)
        self._output = self._open.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        self._home = home = new_home()
        with theirs:
            app = write_app(home, {"descriptor": str(theirs.fileno())}, apps=_APPS)
            orders: dict[str, object] = {
                "app": str(app),
                "federation": federation,
                "cluster": settings.ray.address,
            }
            orders["workers"] = settings.ray.workers
            environment = private_environment(home, settings.ray.address)
            if self._conditions:
                environment[TURN_VARIABLE] = str(home / "turn")
            self._supervisor = self._open.enter_context(
                supervised(home, orders, environment, self._output, channel=theirs.fileno())
            )

    def play(self, run_config: Mapping[str, str], log: Path, tick: Callable[[], None]) -> None:
        self.start()
        finished = False
        with log.open("ab", buffering=0) as copy:

            def copy_output() -> None:
                while part := os.pread(self._output.fileno(), 1 << 20, self._logged):
                    self._logged += len(part)
                    with suppress(OSError):  # The run itself reports a full disk.
                        copy.write(part)

            try:
                with suppress(OSError):  # It has ended, and the log says why.
                    (self._home / "turn").write_text(secrets.token_hex())
                    self._channel.send_bytes(json.dumps(dict(run_config)).encode())
                while not self._channel.poll(0.5) and self._supervisor.poll() is None:
                    copy_output()
                    tick()
                with suppress(EOFError, OSError):
                    finished = self._channel.poll() and bool(self._channel.recv_bytes())
                tick()
            finally:
                copy_output()
        if finished and self._conditions and "sweep" not in run_config:  # A sweep's cells may have plug-ins.
            with suppress(psutil.Error):
                found = psutil.Process(self._supervisor.pid).children(recursive=True)
                self._processes = list(filter(is_alive, found))

    def close(self) -> None:
        self._open.close()

    def rest(self) -> None:
        """Wait for the next run if it may serve one, and otherwise end."""
        if not self._processes or _idle:
            self.close()
            return
        self._timer = threading.Timer(IDLE_SECONDS, self._retire)
        self._timer.daemon = True
        _idle.append(self)
        self._timer.start()

    def wake(self, wanted: "Runtime") -> bool:
        """Return whether it can stand in for `wanted`, and end it if not."""
        self._timer.cancel()
        whole, self._processes = all(map(is_alive, self._processes)), []
        if not (fits := whole and self._conditions == wanted._conditions):
            self.close()
        return fits

    def _retire(self) -> None:
        with suppress(ValueError):  # A run has just taken it.
            _idle.remove(self)
            self.close()


@contextmanager
def reserved(settings: Settings) -> Iterator[Runtime]:
    """The runtime for this block's run: the idle one if that is as good as a new one."""
    if runtime := _reserved.get():
        yield runtime
        return
    runtime = Runtime(settings)
    with suppress(IndexError):
        if (idle := _idle.pop()).wake(runtime):
            runtime = idle
    token = _reserved.set(runtime)
    try:
        yield runtime
    finally:
        _reserved.reset(token)
        runtime.rest()


def _conditions(settings: Settings) -> tuple[object, ...] | None:
    """What two runs must agree in to share processes. None if this run's are for it alone.

    A plug-in's module cannot be unloaded, and a GPU or a cluster must not be held for nothing.
    """
    names_a_plugin = ":" in json.dumps(settings.model_dump(), separators=(",", "="), default=str)
    if names_a_plugin or settings.device != "cpu" or settings.ray.address:
        return None
    status = Path("/proc/thread-self/status").read_text().splitlines()
    inherited = [line for line in status if line.startswith(("Umask", "Uid", "Gid", "Cpus_allowed"))]
    return (
        dict(os.environ),
        Path.cwd(),
        Path().stat().st_ino,
        inherited,
        federation_config(settings, gpu=False),
    )


def _end_idle() -> None:
    while _idle:
        _idle.pop().close()


def _disown_idle() -> None:
    """A fork of this process must neither use them nor keep them alive."""
    while _idle:
        if pipe := _idle.pop()._supervisor.stdin:
            pipe.close()


if FORKS:
    atexit.register(_end_idle)
    os.register_at_fork(after_in_child=_disown_idle)
