"""The main server's part when sites send only noised sums. `defense/sums` has the mathematics."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from healsplit_flwr.aggregation.weights import MAX_MAGNITUDE
from healsplit_flwr.defense.sums import Combiner, Request, shapes
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.main_server.holder import NewSession
from healsplit_flwr.main_server.receivers import StreamReceiver
from healsplit_flwr.main_server.run import Run
from healsplit_flwr.main_server.session import Session
from healsplit_flwr.main_server.validation import BatchValidator
from healsplit_flwr.transport import sums
from healsplit_flwr.transport.codec import MalformedTensor, decode
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Record

_BYTES_AROUND_A_SUM = 256


class SumsSession(Session):
    """An empty batch fetches the request. The next one holds the sums that it asks for, if any."""

    def __init__(self, validator: BatchValidator, request: Request, part: float) -> None:
        super().__init__(validator, StreamReceiver(validator))
        self._request: bytes | None = sums.to_bytes(request, part)
        self._shapes = shapes(request, validator.classes, validator.cut_shape[0])
        self.batch_bytes = sum(4 * math.prod(shape) + _BYTES_AROUND_A_SUM for shape in self._shapes.values())
        self.sums: dict[str, Tensor] = {}

    def finish(self) -> None:
        self.tally.failure = "" if self.sums.keys() == self._shapes.keys() else "it sent no sums"

    def _reply(self, batch: pb.Batch) -> pb.Gradient:
        self.tally.bytes += batch.ByteSize() + len(self._request or b"")
        if self._request:
            request, self._request = self._request, None
            return pb.Gradient(request=request)
        if self.sums or not batch.sums:
            raise MalformedTensor("a request is answered once, with sums")
        if {name: tuple(tensor.shape) for name, tensor in batch.sums.items()} != self._shapes:
            raise MalformedTensor("its sums are not those that were asked for")
        sent = {name: decode(batch.sums[name]) for name in self._shapes}
        if not all(t.dtype == torch.float32 and t.abs().max() <= MAX_MAGNITUDE for t in sent.values()):
            raise MalformedTensor(f"sums must be float32, without NaN, and {MAX_MAGNITUDE:g} at most")
        self.sums = sent
        return pb.Gradient()


class SumsRun(Run):
    """Its state is computed from noised sums alone, so the coordinator may read all of it."""

    _combiner: Combiner | None = None
    _part_of_budget = 1.0

    def open_round(self, spec: pb.RoundSpec) -> dict[str, str]:
        self._requests = self._wanted()
        return super().open_round(spec)

    def heal(self, clients: Sequence[str], *, substitute: bool) -> pb.HealReport:
        sent = {name: self._finished_session(name, SumsSession).sums for name in sorted(clients)}
        verdicts = self._begun().combine(sent)
        return pb.HealReport(verdicts={name: pb.Verdict(**vars(v)) for name, v in verdicts.items()})

    def get(self, name: str) -> Any:
        if name != sums.SUMS:
            return super().get(name)
        combiner = self._begun()
        return {
            "state": combiner.state_dict(),
            "done": combiner.done,
            "asked": list(self._wanted()),
            "head": combiner.head().state_dict() if combiner.done else None,
            "rates": {site: [*map(float, rate)] for site, rate in combiner.rates.items()},
        }

    def put(self, name: str, state: Any) -> None:
        if name != sums.SUMS:
            return super().put(name, state)
        classes, width = self._validator.classes, self._validator.cut_shape[0]
        root = state["root"] and Record(*state["root"])
        self._combiner = Combiner(classes, width, state["mus"], heal=state["heal"], root=root)
        self._part_of_budget = state["part"]
        if state["state"]:
            self._combiner.load_state_dict(state["state"])
        return None

    def _new_session(self, name: str, spec: pb.RoundSpec) -> NewSession:
        if name not in self._requests:
            raise HealSplitError(f"nothing is asked of {name!r}")
        return lambda holder: SumsSession(holder.validator, self._requests[name], self._part_of_budget)

    def _wanted(self) -> dict[str, Request]:
        return combiner.closing() if (combiner := self._begun()).done else combiner.requests()

    def _begun(self) -> Combiner:
        if self._combiner is None:
            raise HealSplitError("the sites' terms have not been put")
        return self._combiner
