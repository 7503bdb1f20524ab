"""Reaching the main server: address, TLS and the metadata of every call."""

import time
import timeit
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from healsplit_flwr.config.hosts import HostFile
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.release import RELEASE

RELEASE_KEY = "healsplit-release"
CLIENT_KEY = "healsplit-client-bin"
SECRET_KEY = "authorization"

SERVER_HALF = "server-half"
DEFENSE_HISTORY = "defense-history"
DEFENSE_NETWORKS = "defense-networks"
ROOT = "root"
SNAPSHOT, SCORES = "snapshot", "scores"
REPLICA = "replica/"
ADDRESSES, USAGE = "addresses", "usage"

_PROBES = 10
HANDSHAKE_SECONDS = 5
PING_SECONDS = 10
"""Both ends ping a silent peer, so that a cut network is noticed while the other side computes."""
KEEPALIVE_OPTIONS = [
    ("grpc.keepalive_time_ms", PING_SECONDS * 1000),
    ("grpc.keepalive_permit_without_calls", 1),  # The control channel is idle for a whole round.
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
    lasting: bool = False

    def connect(self) -> grpc.Channel:
        options = [
            *KEEPALIVE_OPTIONS,
            ("grpc.max_receive_message_length", -1),
            ("grpc.enable_http_proxy", 0),
            ("grpc.max_reconnect_backoff_ms", 2000),
            ("grpc.min_reconnect_backoff_ms", HANDSHAKE_SECONDS * 1000),  # In truth, one attempt's deadline.
            ("grpc.use_local_subchannel_pool", 1),  # A new channel must not inherit another's failure.
        ]
        if self.tls is None:
            return grpc.insecure_channel(self.address, options)
        credentials = grpc.ssl_channel_credentials(
            self.tls.authority.read_bytes(), self.tls.key.read_bytes(), self.tls.certificate.read_bytes()
        )
        return grpc.secure_channel(self.address, credentials, options)

    def reach(self) -> grpc.Channel:
        """Connect, and try again after a handshake that stalls. Other failures are left to the first call."""
        channel = self.connect()
        check, started = HealthStub(channel).Check, time.monotonic()
        try:
            check(HealthCheckRequest(), timeout=2 * HANDSHAKE_SECONDS)
        except grpc.RpcError:
            if time.monotonic() - started > HANDSHAKE_SECONDS / 2:
                with suppress(grpc.RpcError):
                    check(HealthCheckRequest(), timeout=6 * HANDSHAKE_SECONDS, wait_for_ready=True)
        return channel

    @contextmanager
    def borrowed(self) -> Iterator[grpc.Channel]:
        """A simulation's worker plays many clients, and keeps a channel that worked for the next."""
        kept = _IDLE.pop(self, None) if self.lasting else None
        with ExitStack() as closing:
            yield (channel := closing.enter_context(kept or (self.reach() if self.tls else self.connect())))
            if self.lasting:
                closing.pop_all()
                while _IDLE:
                    _IDLE.popitem()[1].close()
                _IDLE[self] = channel

    def round_trip_ms(self) -> float:
        """The quickest of a few health checks, since a busy machine only ever adds to them."""
        with self.reach() as channel:
            check = partial(HealthStub(channel).Check, HealthCheckRequest(), timeout=2 * HANDSHAKE_SECONDS)
            return 1000 * min(timeit.repeat(check, number=1, repeat=_PROBES))


_IDLE: dict[Endpoint, grpc.Channel] = {}


def call_metadata(secret: str, client: str = "") -> tuple[tuple[str, str | bytes], ...]:
    return (RELEASE_KEY, RELEASE), (SECRET_KEY, f"Bearer {secret}"), (CLIENT_KEY, client.encode())
