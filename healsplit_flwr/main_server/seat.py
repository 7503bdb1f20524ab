"""One client's place in one round: its token, its replica and what it sent."""

import secrets
import threading
import time
from collections.abc import Callable

import grpc
import torch
from torch import Tensor, nn

from healsplit_flwr.aggregation.layout import MAX_MAGNITUDE, find_defect
from healsplit_flwr.config import Limits
from healsplit_flwr.defense.mending import Mender, Mending
from healsplit_flwr.main_server.door import Refusal
from healsplit_flwr.main_server.recorder import Recorder
from healsplit_flwr.main_server.spill import Spill
from healsplit_flwr.split.evaluation import count_answers
from healsplit_flwr.split.learner import Replica
from healsplit_flwr.transport.codec import MalformedTensor, decode, encode
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Readable, Record


class BatchRules:
    """What a batch of this run must look like."""

    def __init__(self, cut_shape: tuple[int, ...], classes: int, batch_size: int, limits: Limits) -> None:
        self.cut_shape, self.classes, self.batch_size = cut_shape, classes, batch_size
        self.sample_bytes = 4 * torch.Size(cut_shape).numel()
        self.max_samples = limits.most_samples(self.sample_bytes)

    def read(self, batch: pb.Batch) -> tuple[Tensor, Tensor]:
        rows = batch.smashed.shape[0] if batch.smashed.shape else 0
        if not 1 <= rows <= self.batch_size or tuple(batch.smashed.shape[1:]) != self.cut_shape:
            raise MalformedTensor(
                f"smashed data must be 1 to {self.batch_size} rows of shape {self.cut_shape}"
            )
        if tuple(batch.labels.shape) != (rows,):
            raise MalformedTensor("there must be one label for each row of smashed data")
        smashed, labels = decode(batch.smashed), decode(batch.labels)
        if not smashed.is_floating_point() or labels.dtype != torch.int64:
            raise MalformedTensor("smashed data must be float32 or bfloat16, and labels int64")
        if not smashed.abs().max() <= MAX_MAGNITUDE:
            raise MalformedTensor(f"smashed data holds NaN, infinity or a value beyond {MAX_MAGNITUDE:g}")
        if labels.min() < 0 or labels.max() >= self.classes:
            raise MalformedTensor(f"labels must be from 0 to {self.classes - 1}")
        return smashed, labels


class Seat:
    """Checks and counts a client's batches. `answer` and `finish` run on worker threads."""

    def __init__(self, rules: BatchRules) -> None:
        self.token = secrets.token_urlsafe(32)
        self.taken = False
        self.batch_bytes = rules.batch_size * (rules.sample_bytes + torch.int64.itemsize)
        self.tally = pb.Tally(failure="it never reached the main server")
        self._rules = rules
        self._busy = threading.Lock()

    def answer(self, batch: pb.Batch) -> pb.Gradient:
        with self._busy:
            started = time.perf_counter()
            try:
                smashed, labels = self._rules.read(batch)
            except MalformedTensor as error:
                raise Refusal(grpc.StatusCode.INVALID_ARGUMENT, str(error)) from None
            if self.tally.samples + len(labels) > self._rules.max_samples:
                reason = f"a client may send at most {self._rules.max_samples} samples in a round"
                raise Refusal(grpc.StatusCode.RESOURCE_EXHAUSTED, reason)
            self.tally.samples += len(labels)
            self.tally.steps += 1
            gradient = self._process(smashed.float(), labels)
            answer = pb.Gradient(gradient=None if gradient is None else encode(gradient.to(smashed.dtype)))
            self.tally.bytes += (1 if gradient is None else 2) * smashed.nbytes + labels.nbytes
            self.tally.seconds += time.perf_counter() - started
            return answer

    def finish(self) -> None:
        """The client ended its stream in good order."""
        with self._busy:
            self.tally.failure = self._conclude() if self.tally.samples else "it sent no samples"

    def release(self) -> None:
        """Free what only a running stream needs."""

    def _process(self, smashed: Tensor, labels: Tensor) -> Tensor | None:
        raise NotImplementedError

    def _conclude(self) -> str:
        """Complete the tally. Return why the round cannot count, or an empty string."""
        raise NotImplementedError


class TrainingSeat(Seat):
    weights: Readable
    record: Record
    mending: Mending

    def __init__(
        self,
        rules: BatchRules,
        new_replica: Callable[[], Replica],
        spill: Spill,
        *,
        record: bool,
        mender: Mender | None = None,
        observe_only: bool = False,
    ) -> None:
        super().__init__(rules)
        self._new_replica, self._spill, self._keeps_record = new_replica, spill, record
        self._mender, self._observe_only = mender, observe_only
        self._mendings: list[Mending] = []
        self._replica: Replica | None = None
        self._recorder: Recorder | None = None

    def release(self) -> None:
        with self._busy:
            if self._recorder:
                self._recorder.close()
            self._replica = self._recorder = None

    def _process(self, smashed: Tensor, labels: Tensor) -> Tensor:
        if self._replica is None:
            self._replica = self._new_replica()
            self._recorder = Recorder(self._rules.cut_shape) if self._keeps_record else None
        if self._recorder:
            self._recorder.append(smashed, labels)
        mending, targets = self._mender(smashed, labels) if self._mender else (Mending.none(labels), labels)
        self._mendings.append(mending)
        if self._observe_only:
            return self._replica.train_on(smashed, labels)
        if mending.kept.all():
            return self._replica.train_on(smashed, targets)
        gradient = torch.zeros_like(smashed)
        if mending.kept.any():
            gradient[mending.kept] = self._replica.train_on(smashed[mending.kept], targets[mending.kept])
        return gradient

    def _conclude(self) -> str:
        assert self._replica
        weights = self._replica.weights()
        self.weights = self._spill.keep(weights)
        self.tally.loss = self._replica.total_loss / max(1, self._replica.samples)
        if self._recorder:
            self.record, self.mending = self._recorder.read(), Mending.joined(self._mendings)
        defect = find_defect(weights, weights)
        return f"its samples broke its replica: {defect}" if defect else ""


class EvaluationSeat(Seat):
    def __init__(self, rules: BatchRules, server_half: nn.Module) -> None:
        super().__init__(rules)
        self._server_half = server_half
        self._confusion = torch.zeros(rules.classes, rules.classes, dtype=torch.int64)

    def _process(self, smashed: Tensor, labels: Tensor) -> None:
        with torch.no_grad():
            self._confusion += count_answers(self._server_half(smashed), labels)

    def _conclude(self) -> str:
        self.tally.confusion.CopyFrom(encode(self._confusion))
        return ""
