"""The ServerApp's calls to the main server."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import grpc

from healsplit_flwr.config import MainServerSettings
from healsplit_flwr.support.state import pack, unpack
from healsplit_flwr.transport.channel import SERVER_HALF, Endpoint, MainServerError, call_metadata
from healsplit_flwr.transport.codec import chunks
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.transport.v1.main_server_pb2_grpc import MainServerStub
from healsplit_flwr.types import Task


class Control:
    """One method per control call. Every failure is a MainServerError."""

    def __init__(self, endpoint: Endpoint, credential: str) -> None:
        self.endpoint = endpoint
        self._channel = endpoint.connect()
        self._stub = MainServerStub(self._channel)
        self._metadata = call_metadata(credential)
        self._server_half = b""
        """A hash of the one that the main server is known to have, which need not be sent back to it."""

    def start_run(self, settings: MainServerSettings, task: Task, *, wait: float = 60.0) -> None:
        """Begin a run, giving a main server that is still starting `wait` seconds to appear."""
        with self._errors():
            try:
                grpc.channel_ready_future(self._channel).result(timeout=wait)
            except grpc.FutureTimeoutError:
                self._stub.CloseRound(pb.Empty(), timeout=5)  # Fails with the cause, which the wait hides.
        spec = pb.RunSpec(settings_json=settings.model_dump_json(), task_json=task.to_json())
        self._call("StartRun", spec)

    def end_run(self) -> None:
        self._call("EndRun", pb.Empty())

    def put(self, name: str, state: Any) -> None:
        data = pack(state)
        if name != SERVER_HALF or hashlib.sha256(data).digest() != self._server_half:
            self._call("Put", chunks(name, data))

    def get(self, name: str) -> Any:
        with self._errors():
            data = b"".join(chunk.data for chunk in self._call("Get", pb.Name(name=name)))
        if name == SERVER_HALF:
            self._server_half = hashlib.sha256(data).digest()
        return unpack(data)

    def open_round(self, server_round: int, clients: Sequence[str], **spec: Any) -> dict[str, str]:
        """`spec` holds the other fields of a `RoundSpec`. Return each client's token."""
        return dict(self._call("OpenRound", pb.RoundSpec(round=server_round, clients=clients, **spec)).tokens)

    def close_round(self) -> dict[str, pb.Tally]:
        return dict(self._call("CloseRound", pb.Empty()).tallies)

    def heal(self, clients: Sequence[str], *, substitute: bool) -> pb.HealReport:
        return self._call("Heal", pb.HealRequest(clients=clients, substitute=substitute))

    def average(self, clients: Sequence[str], *, refit: bool = False, solve: bool = False) -> None:
        self._call("Average", pb.AverageRequest(clients=clients, refit=refit, solve=solve))

    def audit(self, clients: Sequence[str], *, withhold_labels: bool = False) -> pb.AuditReport:
        return self._call("Audit", pb.AuditRequest(clients=clients, withhold_labels=withhold_labels))

    def close(self) -> None:
        self._channel.close()

    def _call(self, method: str, request: Any) -> Any:
        if method not in ("Get", "OpenRound", "CloseRound"):  # Any other may change the server half.
            self._server_half = b""
        with self._errors():
            return getattr(self._stub, method)(request, metadata=self._metadata)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            raise MainServerError(self.endpoint.address, error) from None
