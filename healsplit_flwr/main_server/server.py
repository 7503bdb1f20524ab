"""Listening, health checks and a graceful stop."""

import asyncio
import ipaddress
import logging
import signal
from collections.abc import Callable

import torch
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from healsplit_flwr.config import Limits
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.main_server.listening import listening
from healsplit_flwr.main_server.servicer import Servicer
from healsplit_flwr.main_server.stations import Cluster
from healsplit_flwr.support.compute import cores
from healsplit_flwr.transport.channel import Tls

GRACE_SECONDS = 20
log = logging.getLogger(__name__)


def is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


async def serve(
    listen: str,
    *,
    credential: str,
    limits: Limits,
    tls: Tls | None = None,
    allow_plaintext: bool = False,
    secret: str = "",
    threads: int = 1,
    cluster: Cluster | None = None,
    on_ready: Callable[[int], None] | None = None,
) -> None:
    """Serve until SIGTERM or SIGINT. `secret` is mixed into the defense's seed; `on_ready` gets the port."""
    if tls is None and not allow_plaintext and not is_loopback(listen):
        raise HealSplitError(
            f"Without TLS the main server listens on loopback only, not on {listen}. "
            "Give it certificates, or set allow-plaintext = true on a network that you trust."
        )
    torch.set_num_threads(threads)
    servicer = Servicer(limits, secret=secret, workers=max(2, cores() // threads), cluster=cluster)
    server, port = listening(servicer, listen, credential, limits, tls)
    status = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(status, server)

    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await server.start()
    await status.set("healsplit.v1.MainServer", health_pb2.HealthCheckResponse.SERVING)
    log.info("listening", extra={"fields": {"address": listen, "port": port, "tls": tls is not None}})
    if on_ready:
        on_ready(port)
    await stop.wait()
    log.info("stopping")
    await status.enter_graceful_shutdown()
    await server.stop(GRACE_SECONDS)
    log.info("stopped")
