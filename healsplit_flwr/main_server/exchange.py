"""The clients' streams. The event loop only waits and checks; all computing happens on worker threads."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeAlias

import grpc
from google.protobuf.message import DecodeError
from grpc import StatusCode

from healsplit_flwr.config import Limits
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.main_server.authentication import Refusal, presents
from healsplit_flwr.main_server.session import Session
from healsplit_flwr.transport.channel import CLIENT_KEY
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.transport.v1.main_server_pb2_grpc import MainServerServicer

Context: TypeAlias = grpc.aio.ServicerContext
log = logging.getLogger(__name__)

_FRAMING_BYTES = 1024
_UNFINISHED = "its stream broke off or had not ended when the round closed"


class Exchanger(MainServerServicer):
    """`sessions` gives those of the open round."""

    def __init__(
        self, limits: Limits, sessions: Callable[[], Mapping[str, Session]], *, workers: int
    ) -> None:
        self._limits, self._sessions = limits, sessions
        self._streams: set[asyncio.Timeout] = set()
        self._workers = ThreadPoolExecutor(workers)

    async def Exchange(self, _requests: Any, context: Context) -> None:
        async with reporting(context):
            name, session = self._admit(context)
            log.info("stream opened", extra={"fields": {"client": name, "peer": context.peer()}})
            session.tally.failure = _UNFINISHED
            try:
                async with self._until_the_round_closes():
                    await self._serve(session, context)
            except Refusal as refusal:
                session.tally.failure = str(refusal)
                raise
            finally:
                self._workers.submit(session.release)
                fields = {"client": name, "samples": session.tally.samples, "failure": session.tally.failure}
                log.info("stream ended", extra={"fields": fields})

    def end_streams(self) -> None:
        while self._streams:
            self._streams.pop().reschedule(0)

    def _admit(self, context: Context) -> tuple[str, Session]:
        metadata = tuple(context.invocation_metadata() or ())
        name = dict(metadata).get(CLIENT_KEY, b"").decode(errors="replace")
        session = self._sessions().get(name)
        if session is None or not presents(metadata, session.token):
            raise Refusal(StatusCode.UNAUTHENTICATED, "the token is not this client's for the open round")
        identity = context.auth_context()
        if "x509_pem_cert" in identity and list(identity.get("x509_common_name", ())) != [name.encode()]:
            raise Refusal(
                StatusCode.UNAUTHENTICATED, "the token was issued to another site than the certificate"
            )
        if session.taken:
            raise Refusal(StatusCode.UNAUTHENTICATED, "the token has already been used")
        if len(self._streams) >= self._limits.streams:
            session.tally.failure = f"the limit of {self._limits.streams} open streams was reached"
            raise Refusal(StatusCode.RESOURCE_EXHAUSTED, session.tally.failure)
        session.taken = True
        return name, session

    async def _serve(self, session: Session, context: Context) -> None:
        loop, idle = asyncio.get_running_loop(), self._limits.idle_seconds
        try:
            while (data := await _within(idle, context.read())) is not grpc.aio.EOF:
                answer = await loop.run_in_executor(self._workers, _answer, session, data)
                await _within(idle, context.write(answer))
            # A stream that broke also reads as ended. Only one that can still be written to has finished.
            await _within(idle, context.write(pb.Gradient()))
            await loop.run_in_executor(self._workers, session.finish)
        except TimeoutError:
            raise Refusal(StatusCode.DEADLINE_EXCEEDED, f"its stream was idle for {idle:g} seconds") from None
        except grpc.aio.InternalError:
            raise Refusal(StatusCode.CANCELLED, _UNFINISHED) from None
        except OSError as error:
            reason = f"the main server cannot store its samples: {error.strerror}"
            raise Refusal(StatusCode.RESOURCE_EXHAUSTED, reason) from None

    @asynccontextmanager
    async def _until_the_round_closes(self) -> AsyncIterator[None]:
        """Merely cancelling a call's task would send no status, and leave its client waiting."""
        try:
            async with asyncio.timeout(None) as deadline:
                self._streams.add(deadline)
                try:
                    yield
                finally:
                    self._streams.discard(deadline)
        except TimeoutError:
            raise Refusal(StatusCode.ABORTED, "its stream had not ended when the round closed") from None


async def _within(seconds: float, call: Awaitable[Any]) -> Any:
    """Before Python 3.12, `asyncio.wait_for` starts a task for each call, which slows every batch."""
    async with asyncio.timeout(seconds):
        return await call


def _answer(session: Session, data: bytes) -> pb.Gradient:
    if len(data) > (most := session.batch_bytes + _FRAMING_BYTES):
        raise Refusal(StatusCode.RESOURCE_EXHAUSTED, f"a batch of this run takes at most {most:,} bytes")
    try:
        batch = pb.Batch.FromString(data)
    except DecodeError:
        raise Refusal(StatusCode.INVALID_ARGUMENT, "it sent a message that is not a batch") from None
    return session.answer(batch)


@asynccontextmanager
async def reporting(context: Context) -> AsyncIterator[None]:
    """Turn an expected failure into the call's status."""
    try:
        yield
    except (Refusal, HealSplitError) as error:
        log.warning("call refused", extra={"fields": {"peer": context.peer(), "reason": str(error)}})
        await context.abort(
            error.code if isinstance(error, Refusal) else StatusCode.INVALID_ARGUMENT, str(error)
        )
