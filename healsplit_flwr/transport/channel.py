"""Reaching the main server: address, TLS and the metadata of every call."""

from dataclasses import dataclass
from pathlib import Path

import grpc

from healsplit_flwr.config.hosts import HostFile
from healsplit_flwr.errors import HealSplitError

PROTOCOL = "1"
PROTOCOL_KEY = "healsplit-protocol"
CLIENT_KEY = "healsplit-client-bin"
SECRET_KEY = "authorization"

SERVER_HALF = "server-half"
DEFENSE_HISTORY = "defense-history"
DEFENSE_NETWORKS = "defense-networks"
ROOT = "root"
SNAPSHOT = "snapshot"
REPLICA = "replica/"

PING_SECONDS = 10
"""Both ends ping a silent peer, so that a cut network is noticed while the other side computes."""
KEEPALIVE_OPTIONS = [
    ("grpc.keepalive_time_ms", PING_SECONDS * 1000),
    ("grpc.keepalive_timeout_ms", 30_000),
    ("grpc.http2.ping_timeout_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class MainServerError(HealSplitError):
    """The main server refused a call or could not be reached."""

    def __init__(self, address: str, error: grpc.RpcError) -> None:
        self.code = error.code()
        verb = "cannot be reached" if self.code == grpc.StatusCode.UNAVAILABLE else "refused"
        super().__init__(f"The main server at {address} {verb}: {error.details()}")


@dataclass(frozen=True)
class Tls:
    """PEM files for mutual TLS: the federation's authority, and this party's certificate and key."""

    authority: Path
    certificate: Path
    key: Path

    @classmethod
    def of(cls, host: HostFile) -> "Tls | None":
        if host.authority and host.certificate and host.key:
            return cls(host.authority, host.certificate, host.key)
        return None


@dataclass(frozen=True)
class Endpoint:
    address: str
    tls: Tls | None = None

    def connect(self) -> grpc.Channel:
        options = [
            *KEEPALIVE_OPTIONS,
            ("grpc.max_receive_message_length", -1),
            ("grpc.enable_http_proxy", 0),
            ("grpc.max_reconnect_backoff_ms", 2000),
        ]
        if self.tls is None:
            return grpc.insecure_channel(self.address, options)
        credentials = grpc.ssl_channel_credentials(
            self.tls.authority.read_bytes(), self.tls.key.read_bytes(), self.tls.certificate.read_bytes()
        )
        return grpc.secure_channel(self.address, credentials, options)


def call_metadata(secret: str, client: str = "") -> tuple[tuple[str, str | bytes], ...]:
    return (PROTOCOL_KEY, PROTOCOL), (SECRET_KEY, f"Bearer {secret}"), (CLIENT_KEY, client.encode())
