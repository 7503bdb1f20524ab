"""A client's place in the audit at a run's end: first to hand in its samples, then to fetch its findings."""

import torch
from torch import Tensor

from healsplit_flwr.main_server.delivery import Delivery
from healsplit_flwr.main_server.rules import BatchRules
from healsplit_flwr.main_server.seat import Seat
from healsplit_flwr.transport.codec import MalformedTensor, decode
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import SKETCH_WORDS


class AuditSeat(Seat):
    sketches: Tensor

    def __init__(self, rules: BatchRules, delivery: Delivery) -> None:
        super().__init__(rules, delivery)
        self.batch_bytes += rules.parcel * SKETCH_WORDS * torch.int64.itemsize
        self._sketches: list[Tensor] = []
        self._sketched = 0

    def _reply(self, batch: pb.Batch) -> pb.Gradient:
        if not batch.HasField("sketches"):
            return super()._reply(batch)
        assert self._delivery
        sketches, offered = (
            decode(batch.sketches),
            self._delivery.offer.samples if self._delivery.offer else 0,
        )
        if sketches.dtype != torch.int64 or sketches.shape[1:] != (SKETCH_WORDS,):
            raise MalformedTensor(f"a sketch is {SKETCH_WORDS} int64 values")
        self._sketched += len(sketches)
        if self._sketched > offered:
            raise MalformedTensor("there are more sketches than samples on offer")
        self._sketches.append(sketches)
        return pb.Gradient()

    def _batches(self, offer: pb.Offer) -> list[Tensor]:
        self.tally.samples = offer.samples
        return []

    def _conclude(self) -> str:
        if self._sketched != self.tally.samples:
            return "it sent fewer sketches than samples"
        self.sketches = torch.cat(self._sketches)
        return ""


class FindingsSeat(Seat):
    """It holds one client's findings, and so its token can fetch no others."""

    def __init__(self, rules: BatchRules, findings: pb.Findings) -> None:
        super().__init__(rules)
        self._findings: pb.Findings | None = findings

    def _reply(self, batch: pb.Batch) -> pb.Gradient:
        if self._findings is None:
            raise MalformedTensor("findings are fetched once")
        findings, self._findings = self._findings, None
        self.tally.samples = len(findings.labels)
        return pb.Gradient(findings=findings)

    def _conclude(self) -> str:
        return ""
