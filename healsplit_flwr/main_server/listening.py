"""A gRPC server that checks every call, for the main server and for a holder on Ray."""

import grpc

from healsplit_flwr.config import Limits
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.main_server.authentication import Authenticator
from healsplit_flwr.transport.channel import KEEPALIVE_OPTIONS, PING_SECONDS, Tls
from healsplit_flwr.transport.v1.main_server_pb2_grpc import (
    MainServerServicer,
    add_MainServerServicer_to_server,
)


def listening(
    servicer: MainServerServicer, listen: str, credential: str, limits: Limits, tls: Tls | None = None
) -> tuple[grpc.aio.Server, int]:
    """Return the server, which has yet to be started, and its port."""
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
    add_MainServerServicer_to_server(servicer, server)
    return server, _bind(server, listen, tls)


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
