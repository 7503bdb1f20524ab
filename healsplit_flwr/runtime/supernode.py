"""A site's SuperNode, and the process that answers its messages in place of Flower's own.

Flower would unpack and run whatever app the coordinator submits. Under `--isolation process` it leaves that
to us. This process keeps torch imported and forks for each message, so it holds no data, and no message
leaves anything behind for the next.
"""

import logging
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from pathlib import Path

import httpx
from flwr.app import Context, Error, Message, RecordDict
from flwr.common.constant import ErrorCode, SubStatus
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto import recorddict_pb2, runtime_pb2
from flwr.supercore.constant import TaskType
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

from healsplit_flwr.config.hosts import SITE_KEY, SiteFile
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.forking import end_with_parent
from healsplit_flwr.support.imports import importing

log = logging.getLogger("flwr")
_PAUSE, _HEARTBEAT_SECONDS, _GRACE_SECONDS = 0.1, 10, 20


def serve(site_file: Path, port: int, flags: Sequence[str]) -> int:
    """Run until the SuperNode ends, and return its status. `flags` are the SuperNode's own."""
    SiteFile.read(site_file := site_file.resolve())
    if not port:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
    command = [
        "flower-supernode",
        *flags,
        "--isolation",
        "process",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    node = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, preexec_fn=lambda: end_with_parent(signal.SIGTERM)
    )
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        with importing():
            import healsplit_flwr.runtime.site_apps  # noqa: F401
        address = f"127.0.0.1:{port}"
        wanted = runtime_pb2.AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP])
        with closing(_client(address)) as client:
            while node.poll() is None:
                time.sleep(_PAUSE)
                with suppress(httpx.TransportError):  # It is still starting, or has just ended.
                    if token := client.AcquireTask(wanted).token:
                        _attend(address, token, site_file)
        return node.returncode
    finally:
        node.terminate()
        with suppress(subprocess.TimeoutExpired):
            node.wait(_GRACE_SECONDS)
        node.kill()


def _client(address: str, token: str = "") -> RuntimeHttpClient:
    interceptors = [RuntimeTokenHttpInterceptor(token)] if token else []
    return RuntimeHttpClient.from_server_address(
        server_address=address, insecure=True, root_certificates=None, interceptors=interceptors
    )


def _attend(address: str, token: str, site_file: Path) -> None:
    """Whatever goes wrong costs this message. Flower answers for a task that is left unfinished."""
    try:
        with closing(_client(address, token)) as client:
            message, context, _, app = pull_task_input(client)
            context.node_config[SITE_KEY] = str(site_file)
            push_message(client, _in_a_fork(client, message, context, app.content), context)
            push_task_output(client, context, SubStatus.COMPLETED, "")
    except Exception:
        log.exception("A message could not be answered.")


def _in_a_fork(client: RuntimeHttpClient, message: Message, context: Context, app: bytes) -> Message:
    from healsplit_flwr.site.gate import Gate

    forking = multiprocessing.get_context("fork")
    ours, theirs = forking.Pipe(duplex=False)
    job = forking.Process(target=_work, args=(theirs, message, context, app))
    job.start()
    theirs.close()
    try:
        while not ours.poll(_HEARTBEAT_SECONDS):
            client.SendTaskHeartbeat(runtime_pb2.SendTaskHeartbeatRequest())  # Raises if the node is gone.
        if not (failure := ours.recv_bytes().decode()):
            reply, context.state = (
                recorddict_from_proto(recorddict_pb2.RecordDict.FromString(ours.recv_bytes()))
                for _ in range(2)
            )
            return Message(reply, reply_to=message)
    except EOFError:
        died = HealSplitError("The site's working process died. It may have run out of memory.")
        failure = Gate(str(context.node_config[SITE_KEY]), run=str(context.run_id)).failure(died)
    finally:
        ours.close()
        job.kill()
        job.join()
    return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, failure), reply_to=message)


def _work(pipe: Connection, message: Message, context: Context, app: bytes) -> None:
    from healsplit_flwr.runtime.site_apps import answer

    end_with_parent(signal.SIGKILL)
    parts: Sequence[RecordDict] = ()
    try:
        parts, failure = (answer(message, context, app), context.state), ""
    except HealSplitError as error:
        failure = str(error)
    sys.stdout.flush()
    pipe.send_bytes(failure.encode())
    for part in parts:
        pipe.send_bytes(recorddict_to_proto(part).SerializeToString())
    os._exit(0)
