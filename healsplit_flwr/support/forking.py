"""Processes that need not import torch again, because they are forks of one that has: the nursery.

Whoever starts such a process gets a stand-in, which hands its arguments, environment and streams to the
fork. Each of the two ends when the other does. Run as a program, this is a stand-in for the module it names.
"""

import ctypes
import json
import os
import runpy
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial

NURSERY_VARIABLE = "HEALSPLIT_NURSERY"
"""The path of the nursery's socket, in a folder that no other user can enter."""
_PR_SET_PDEATHSIG = 1
_STREAMS = [0, 1, 2]


def end_with_parent(number: signal.Signals) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(number), 0, 0, 0)


def fork(work: Callable[[], object]) -> int:
    """Do `work` in a copy of this process, which must not have used gRPC or torch's threads yet."""
    if pid := os.fork():
        return pid
    try:
        end_with_parent(signal.SIGKILL)
        work()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def forked(module: str) -> list[str]:
    """The command for a stand-in."""
    return [sys.executable, "-P", "-m", "healsplit_flwr.support.forking", module]


def stand_in(module: str) -> None:
    """Do what `python -m` would, in a fork if there is a nursery."""
    if not (path := os.environ.get(NURSERY_VARIABLE)):
        runpy.run_module(module, run_name="__main__", alter_sys=True)
        return
    with socket.socket(socket.AF_UNIX) as nursery:
        nursery.connect(path)
        socket.send_fds(nursery, [b" "], _STREAMS)
        nursery.sendall(json.dumps([module, sys.argv, dict(os.environ)]).encode() + b"\n")
        nursery.recv(1)


def nurse(listener: socket.socket) -> None:
    """Fork for each stand-in, for ever."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Nobody here waits for a child.
    while True:
        with listener.accept()[0] as asker:
            fork(partial(_become, asker, listener))


def _become(asker: socket.socket, listener: socket.socket) -> None:
    listener.close()  # If the nursery dies, a stand-in must be refused, not kept waiting.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, stream in zip(_STREAMS, socket.recv_fds(asker, 1, len(_STREAMS))[1], strict=True):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdin = os.fdopen(0, closefd=False)
    module, sys.argv, environment = json.loads(asker.makefile("rb").readline())
    # Only what differs is touched, or Ray could not give a worker its title.
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment.items() - os.environ.items())

    def end_with_stand_in() -> None:
        try:
            asker.recv(1)
        finally:
            os._exit(0)

    threading.Thread(target=end_with_stand_in, daemon=True).start()
    sys.modules.pop(module, None)
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    stand_in(sys.argv.pop(1))
