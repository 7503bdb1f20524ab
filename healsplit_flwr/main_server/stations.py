"""Holders in processes of their own. Each takes its clients' streams at an address of its own."""

import asyncio
import logging
import secrets
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, cast

import grpc

from healsplit_flwr.config import Limits
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.main_server.exchange import Exchanger
from healsplit_flwr.main_server.holder import Closed, Holder
from healsplit_flwr.main_server.listening import listening
from healsplit_flwr.main_server.post import Line
from healsplit_flwr.support.compute import cores
from healsplit_flwr.support.holding import Far
from healsplit_flwr.transport.v1 import main_server_pb2 as pb

LOST = "a holder of replicas has died, and its part of the round is lost"
_HOLDER = "holder"
log = logging.getLogger(__name__)


class Link(Protocol):
    def __call__(self, method: str, *arguments: Any) -> Any:
        """Call a method of a `Station`, and wait for its result."""
        ...


class Cluster:
    """The main server's end. `connect` is called for each run, and gives a link to each station."""

    def __init__(self, connect: Callable[[], Sequence[Link]]) -> None:
        self._connect = connect
        self._links: Sequence[Link] = ()

    def start(self, own: Holder) -> list[Holder]:
        """Have each station build a holder like `own`. Return their stand-ins."""
        self._links = links = self._connect()
        with ThreadPoolExecutor(len(links)) as pool:
            started = [pool.submit(link, "start", links, n, *own.recipe) for n, link in enumerate(links)]
        log.info("holders started", extra={"fields": {"addresses": [each.result() for each in started]}})
        own.post.connect(_lines(links), None)
        return [cast(Holder, Far(home, _HOLDER)) for home in own.post.homes]

    def end(self) -> None:
        for link in self._links:
            with suppress(HealSplitError):  # One that is gone keeps nothing.
                link("end")


class Station:
    """It serves streams only. All else comes through `answer`, which no client can reach."""

    def __init__(self, host: str, limits: Limits) -> None:
        self._holder: _Stationed | None = None
        self._exchanger = Exchanger(
            limits, lambda: self._holder.sessions if self._holder else {}, workers=max(2, cores())
        )
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        started = asyncio.run_coroutine_threadsafe(_serving(self._exchanger, host, limits), self._loop)
        self._server, port = started.result()
        self._address = f"{host}:{port}"

    def start(self, links: Sequence[Link], number: int, *recipe: Any) -> str:
        """Return its address."""
        self.end()
        holder = _Stationed(*recipe)
        holder.address, holder.end_streams = self._address, self._end_streams
        holder.post.connect(_lines(links), number)
        holder.post.held[_HOLDER] = self._holder = holder
        return self._address

    def answer(self, request: bytes) -> bytes:
        if not (holder := self._holder):
            raise HealSplitError(LOST)
        return holder.post.answer(request)

    def end(self) -> None:
        """Forget the run, and all samples with it."""
        if holder := self._holder:
            self._holder = None
            holder.post.held.clear()
        self._end_streams()

    def close(self) -> None:
        self.end()
        asyncio.run_coroutine_threadsafe(self._server.stop(0), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _end_streams(self) -> None:
        self._loop.call_soon_threadsafe(self._exchanger.end_streams)


class _Stationed(Holder):
    end_streams: Callable[[], None]

    def begin(self, spec: pb.RoundSpec) -> None:
        super().begin(spec)
        self.post.held = {_HOLDER: self}
        self.end_streams()

    def close(self) -> Closed:
        closed = super().close()
        self.end_streams()
        return closed


async def _serving(exchanger: Exchanger, host: str, limits: Limits) -> tuple[grpc.aio.Server, int]:
    """It is no method, because Ray would run all calls of a class with an async one on a single thread."""
    # Nobody is given this credential, so every control call is refused.
    server, port = listening(exchanger, f"{host}:0", secrets.token_urlsafe(32), limits)
    await server.start()
    return server, port


def _lines(links: Sequence[Link]) -> list[Line]:
    return [partial(link, "answer") for link in links]
