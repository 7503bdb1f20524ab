"""Listening, health checks and a graceful stop."""

import asyncio
import ipaddress
import logging
import signal
from collections.abc import Callable

import grpc
import torch
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from healsplit_flwr.config import Limits
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.main_server.authentication import Authenticator
from healsplit_flwr.main_server.servicer import Servicer
from healsplit_flwr.support.compute import cores
from healsplit_flwr.transport.channel import KEEPALIVE_OPTIONS, PING_SECONDS, Tls
from healsplit_flwr.transport.v1.main_server_pb2_grpc import add_MainServerServicer_to_server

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
    on_ready: Callable[[int], None] | None = None,
) -> None:
    """Serve until SIGTERM or SIGINT. `secret` is mixed into the defense's seed; `on_ready` gets the port."""
    if tls is None and not allow_plaintext and not is_loopback(listen):
        raise HealSplitError(
            f"Without TLS the main server listens on loopback only, not on {listen}. "
            "Give it certificates, or set allow-plaintext = true on a network that you trust."
        )
    torch.set_num_threads(threads)
    server = grpc.aio.server(
        interceptors=[Authenticator(credential)],
        options=[
            *KEEPALIVE_OPTIONS,
            ("grpc.http2.min_ping_interval_without_data_ms", PING_SECONDS * 500),
            ("grpc.max_receive_message_length", limits.message_mb * 2**20),
            ("grpc.max_concurrent_streams", 16),  # On one connection.
            ("grpc.compression_enabled_algorithms_bitset", 1),  # None: a small message must stay small.
            ("grpc.so_reuseport", 0),
        ],
    )
    workers = max(2, cores() // threads)
    add_MainServerServicer_to_server(Servicer(limits, secret=secret, workers=workers), server)
    status = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    port = _bind(server, listen, tls)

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


def _bind(server: grpc.aio.Server, listen: str, tls: Tls | None) -> int:
    try:
        if tls is None:
            return server.add_insecure_port(listen)
        credentials = grpc.ssl_server_credentials(
            [(tls.key.read_bytes(), tls.certificate.read_bytes())],
            root_certificates=tls.authority.read_bytes(),
            require_client_auth=True,
        )
        return server.add_secure_port(listen, credentials)
    except (RuntimeError, OSError) as error:
        raise HealSplitError(f"Cannot listen on {listen}: {error}") from error
