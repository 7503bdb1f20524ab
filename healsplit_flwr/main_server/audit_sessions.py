"""A client's place in the audit at a run's end: first to upload its samples, then to fetch its findings."""

import torch
from torch import Tensor

from healsplit_flwr.main_server.deposits import DepositReceiver
from healsplit_flwr.main_server.receivers import StreamReceiver
from healsplit_flwr.main_server.session import Session
from healsplit_flwr.main_server.validation import BatchValidator
from healsplit_flwr.transport.codec import MalformedTensor, decode
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import SKETCH_WORDS, Record


class AuditSession(Session):
    sketches: Tensor
    copies: Tensor
    """How surely each sample is a copy, by its own site's word."""
    held_out: Record | None = None
    validation = 0
    """So many of those come first, and the others are for testing."""

    def __init__(
        self, validator: BatchValidator, training: DepositReceiver, held_out: DepositReceiver
    ) -> None:
        super().__init__(validator, training)
        self._training, self._held_out = training, held_out
        self.batch_bytes += validator.parcel * (SKETCH_WORDS * torch.int64.itemsize + torch.float32.itemsize)
        self._sketches: list[Tensor] = []
        self._copies: list[Tensor] = []
        self._sketched = 0

    def _reply(self, batch: pb.Batch) -> pb.Gradient:
        if batch.HasField("offer") and self._receiver is self._training and self._training.finish():
            self._training.close()
            self._receiver, self.validation = self._held_out, min(batch.validation, batch.offer.samples)
        if not batch.HasField("sketches"):
            return super()._reply(batch)
        sketches = decode(batch.sketches)
        if sketches.dtype != torch.int64 or sketches.shape[1:] != (SKETCH_WORDS,):
            raise MalformedTensor(f"a sketch is {SKETCH_WORDS} int64 values")
        self._sketched += len(sketches)
        if self._sketched > self._offered:
            raise MalformedTensor("there are more sketches than samples on offer")
        copies = decode(batch.copies).float() if batch.HasField("copies") else torch.zeros(len(sketches))
        if copies.shape != (len(sketches),) or not ((copies >= 0) & (copies <= 1)).all():
            raise MalformedTensor("each sketch has one score as a copy, from 0 to 1")
        self._sketches.append(sketches)
        self._copies.append(copies)
        return pb.Gradient()

    @property
    def _offered(self) -> int:
        return sum(part.offer.samples for part in (self._training, self._held_out) if part.offer)

    def _take_all(self, batches: object) -> None:
        self.tally.samples = self._offered

    def _conclude(self) -> str:
        if self._sketched != self.tally.samples:
            return "it sent fewer sketches than samples"
        self.held_out = deposit.record if (deposit := self._held_out.finish()) else None
        self.sketches, self.copies = torch.cat(self._sketches), torch.cat(self._copies)
        return ""


class FindingsSession(Session):
    """It holds one client's findings, and so its token can fetch no others."""

    def __init__(self, validator: BatchValidator, findings: pb.Findings) -> None:
        super().__init__(validator, StreamReceiver(validator))
        self._findings: pb.Findings | None = findings

    def _reply(self, batch: pb.Batch) -> pb.Gradient:
        if self._findings is None:
            raise MalformedTensor("findings are fetched once")
        findings, self._findings = self._findings, None
        self.tally.samples = len(findings.labels)
        return pb.Gradient(findings=findings)

    def _conclude(self) -> str:
        return ""
