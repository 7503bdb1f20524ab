"""The control calls, which come from the ServerApp and run in order."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from grpc import StatusCode
from pydantic import TypeAdapter

from healsplit_flwr.config import Limits, MainServerSettings
from healsplit_flwr.config.sources import parse
from healsplit_flwr.main_server.authentication import Refusal
from healsplit_flwr.main_server.exchange import Context, Exchanger, reporting
from healsplit_flwr.main_server.run import Run
from healsplit_flwr.main_server.stations import Cluster
from healsplit_flwr.main_server.sums import SumsRun
from healsplit_flwr.support.state import pack, unpack
from healsplit_flwr.transport.codec import chunks
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Task

T = TypeVar("T")
log = logging.getLogger(__name__)


class Servicer(Exchanger):
    """With a `cluster`, its holders take the clients of every run that has replicas."""

    def __init__(self, limits: Limits, *, secret: str, workers: int, cluster: Cluster | None = None) -> None:
        super().__init__(limits, lambda: self._run.sessions if self._run else {}, workers=workers)
        self._secret, self._cluster = secret, cluster
        self._run: Run | None = None
        self._controller = ThreadPoolExecutor(1)  # Clients cannot delay control calls.

    async def StartRun(self, spec: pb.RunSpec, context: Context) -> pb.Empty:
        def start() -> Run:
            settings = parse(MainServerSettings, json.loads(spec.settings_json))
            task = TypeAdapter(Task).validate_json(spec.task_json)
            if settings.sends_sums:
                return SumsRun(settings, task, self._limits, secret=self._secret)
            return Run(settings, task, self._limits, secret=self._secret, cluster=self._cluster)

        self._run = None
        self.end_streams()
        self._run = await self._control(context, start)
        log.info("run started")
        return pb.Empty()

    async def EndRun(self, _request: pb.Empty, context: Context) -> pb.Empty:
        self._run = None
        self.end_streams()
        if self._cluster:
            await self._control(context, self._cluster.end)
        log.info("run ended")
        return pb.Empty()

    async def Put(self, requests: AsyncIterator[pb.Chunk], context: Context) -> pb.Empty:
        def put() -> None:
            self._started().put(name, unpack(data))
            self._started().post.bytes += len(data)

        parts = [chunk async for chunk in requests]
        name, data = parts[0].name, b"".join(part.data for part in parts)
        await self._control(context, put)
        return pb.Empty()

    async def Get(self, request: pb.Name, context: Context) -> None:
        def get() -> bytes:
            data = pack(self._started().get(request.name))
            self._started().post.bytes += len(data)
            return data

        for chunk in chunks(request.name, await self._control(context, get)):
            await context.write(chunk)

    async def OpenRound(self, spec: pb.RoundSpec, context: Context) -> pb.Tokens:
        tokens = await self._control(context, lambda: self._started().open_round(spec))
        self.end_streams()
        log.info("round opened", extra={"fields": {"round": spec.round, "evaluation": spec.evaluate}})
        return pb.Tokens(tokens=tokens)

    async def CloseRound(self, _request: pb.Empty, context: Context) -> pb.Tallies:
        tallies = await self._control(context, lambda: self._started().close_round())
        self.end_streams()
        return pb.Tallies(tallies=tallies)

    async def Heal(self, request: pb.HealRequest, context: Context) -> pb.HealReport:
        return await self._control(
            context, lambda: self._started().heal(request.clients, substitute=request.substitute)
        )

    async def Average(self, request: pb.AverageRequest, context: Context) -> pb.Empty:
        await self._control(
            context,
            lambda: self._started().average(request.clients, refitting=request.refit, solve=request.solve),
        )
        return pb.Empty()

    async def Audit(self, request: pb.AuditRequest, context: Context) -> pb.AuditReport:
        return await self._control(
            context, lambda: self._started().audit(request.clients, labels=not request.withhold_labels)
        )

    def _started(self) -> Run:
        if self._run is None:
            raise Refusal(StatusCode.ABORTED, "no run has been started since this server came up")
        return self._run

    async def _control(self, context: Context, work: Callable[[], T]) -> T:
        async with reporting(context):
            return await asyncio.get_running_loop().run_in_executor(self._controller, work)
