"""A slow link on real sockets. Each connection through it has the whole bandwidth, in each direction."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial

from healsplit_flwr.config.settings import Link

_CHUNK = 1 << 18
_MOST_HELD = 256
"""Chunks on their way in one direction. Beyond that the sender has to wait, as it does for TCP's window."""
_SLICE_SECONDS = 0.01


@contextmanager
def relayed(address: str, link: Link, own_host: str = "127.0.0.1") -> Iterator[str]:
    """Yield an address on `own_host` that leads to `address` over `link`."""
    if link == Link():
        yield address
        return
    host, _, port = address.rpartition(":")
    ready: Future[tuple[int, asyncio.AbstractEventLoop, asyncio.Event]] = Future()

    async def serve() -> None:
        try:
            target = host.strip("[]"), int(port)
            connect = partial(_connect, target, link)
            server = await asyncio.start_server(connect, own_host.strip("[]"), 0, limit=_CHUNK)
        except OSError as error:
            ready.set_exception(error)
            return
        ready.set_result(
            (server.sockets[0].getsockname()[1], asyncio.get_running_loop(), stop := asyncio.Event())
        )
        await stop.wait()
        server.close()

    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    own_port, loop, stop = ready.result()
    try:
        yield f"{own_host}:{own_port}"
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()


async def _connect(
    target: tuple[str, int], link: Link, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    writers = [writer]
    try:
        await asyncio.sleep(link.round_trip_ms / 1000)  # TCP's handshake.
        far_reader, far_writer = await asyncio.open_connection(*target, limit=_CHUNK)
        writers.append(far_writer)
        async with asyncio.TaskGroup() as tasks:
            for source, sink in ((reader, far_writer), (far_reader, writer)):
                line: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(_MOST_HELD)
                tasks.create_task(_take(source, line, link))
                tasks.create_task(_hand_over(line, sink))
    except* (OSError, asyncio.CancelledError):
        pass  # Both ends see their connection close.
    finally:
        for each in writers:
            each.close()


async def _take(source: asyncio.StreamReader, line: asyncio.Queue[tuple[float, bytes]], link: Link) -> None:
    """Stamp each chunk with the time at which its last byte arrives. An empty one is the end."""
    now, free, rate = asyncio.get_running_loop().time, 0.0, link.bytes_per_second
    while True:
        data = b""
        with suppress(OSError):
            data = await source.read(max(1, int(min(_CHUNK, rate * _SLICE_SECONDS))))
        free = max(free, now()) + len(data) / rate
        await line.put((free + link.round_trip_ms / 2000, data))
        if not data:
            return


async def _hand_over(line: asyncio.Queue[tuple[float, bytes]], sink: asyncio.StreamWriter) -> None:
    while True:
        due, data = await line.get()
        await asyncio.sleep(due - asyncio.get_running_loop().time())
        if not data:
            sink.write_eof()
            return
        sink.write(data)
        await sink.drain()
