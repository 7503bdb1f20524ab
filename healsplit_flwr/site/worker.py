"""A process that keeps torch imported at a site, where Flower starts a new ClientApp for every message.

It forks for each message, so it holds no data, and no message leaves anything behind for the next.
"""

import hashlib
import json
import logging
import os
import socket
import socketserver
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import psutil
from flwr.app import RecordDict
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto import recorddict_pb2

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.imports import importing

_IDLE_SECONDS = 600


def is_needed() -> bool:
    return sys.platform == "linux" and Path(sys.argv[0]).name == "flwr-clientapp"


def reach(site_file: str) -> Connection | None:
    """Connect to this SuperNode's worker, and start one if there is none. None if that cannot be done."""
    address = f"\0healsplit-{hashlib.sha256(repr((site_file, __file__, os.getppid())).encode()).hexdigest()}"
    with suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno()), str(os.getppid())],
            stdin=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    with suppress(OSError), socket.socket(socket.AF_UNIX) as own:
        own.connect(address)
        if _is_own_user(own):
            return Connection(own.detach())
    return None


def ask(connection: Connection, kind: str, content: RecordDict, site_file: str) -> RecordDict:
    try:
        with connection:
            connection.send_bytes(json.dumps([kind, site_file, sys.path]).encode())
            connection.send_bytes(_packed(content))
            if failure := connection.recv_bytes().decode():
                raise HealSplitError(failure)
            return _unpacked(connection.recv_bytes())
    except (EOFError, OSError):
        raise HealSplitError("The site's working process died. It may have run out of memory.") from None


class _Job(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        from healsplit_flwr.site.jobs import JOBS

        self.server.socket.close()  # type: ignore[attr-defined]
        connection = Connection(os.dup(self.request.fileno()))
        kind, site_file, sys.path[:] = json.loads(connection.recv_bytes())
        content = _unpacked(connection.recv_bytes())
        threading.Thread(target=self._end_with_the_asker, daemon=True).start()
        try:
            reply = _packed(JOBS[kind](content, site_file))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            logging.getLogger("flwr").error("%s", cause, exc_info=not isinstance(error, HealSplitError))
            connection.send_bytes(
                cause.removeprefix("HealSplitError: ").encode(errors="backslashreplace") or b"?"
            )
        else:
            connection.send_bytes(b"")
            connection.send_bytes(reply)

    def _end_with_the_asker(self) -> None:
        with suppress(OSError):
            self.request.recv(1)
        os._exit(0)


class _Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    timeout, last_used = 1, 0.0

    def verify_request(self, request: object, client_address: object) -> bool:
        self.last_used = time.monotonic()
        return isinstance(request, socket.socket) and _is_own_user(request)


def _is_own_user(peer: socket.socket) -> bool:
    """An abstract socket has no file, and so no permissions."""
    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


def _packed(content: RecordDict) -> bytes:
    return bytes(recorddict_to_proto(content).SerializeToString())


def _unpacked(data: bytes) -> RecordDict:
    return recorddict_from_proto(recorddict_pb2.RecordDict.FromString(data))


def _serve(listener: int, supernode: psutil.Process) -> None:
    with importing():
        import healsplit_flwr.site.jobs  # noqa: F401

    server = _Server("", _Job, bind_and_activate=False)
    server.socket, server.last_used = socket.socket(fileno=listener), time.monotonic()
    while supernode.is_running() and (
        server.active_children or time.monotonic() - server.last_used < _IDLE_SECONDS
    ):
        server.handle_request()
        server.collect_children()


if __name__ == "__main__":
    _serve(int(sys.argv[1]), psutil.Process(int(sys.argv[2])))
