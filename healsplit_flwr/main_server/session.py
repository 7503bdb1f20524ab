"""One client's place in one round: its token, its replica and what it sent."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import grpc
import torch
from torch import Tensor, nn

from healsplit_flwr.aggregation.weights import find_defect
from healsplit_flwr.defense.repair import Repairer, Repairs
from healsplit_flwr.main_server.authentication import Refusal
from healsplit_flwr.main_server.receivers import Receiver
from healsplit_flwr.main_server.recorder import Recorder
from healsplit_flwr.main_server.spill import spilled
from healsplit_flwr.main_server.validation import BatchValidator
from healsplit_flwr.runs.assessment import Predictions, assess
from healsplit_flwr.runs.decisions import is_scorable
from healsplit_flwr.split.learner import Replica
from healsplit_flwr.transport.codec import MalformedTensor, encode
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Record, Weights


class Session:
    """Checks and counts a client's batches. `answer` and `finish` run on worker threads."""

    token: str
    _drawn = False
    """Whether it takes the round's random draw of the client's samples, and not all of them."""

    def __init__(self, validator: BatchValidator, receiver: Receiver) -> None:
        self.taken = False
        self.batch_bytes = receiver.rows * (validator.sample_bytes + 2 * torch.int64.itemsize)
        self.tally = pb.Tally(failure="it never reached the main server")
        self._validator, self._receiver = validator, receiver
        self._busy = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        """From a holder in another process, the main server gets only the results."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def answer(self, batch: pb.Batch) -> pb.Gradient:
        with self._working():
            try:
                answer = self._reply(batch)
            except MalformedTensor as error:
                raise Refusal(grpc.StatusCode.INVALID_ARGUMENT, str(error)) from None
            tensors = [batch.smashed, batch.labels, answer.gradient]
            self.tally.bytes += sum(len(tensor.data) for tensor in tensors) + self._receiver.overhead(batch)
            return answer

    def finish(self) -> None:
        """The client ended its stream in good order."""
        with self._working():
            if (pending := self._receiver.pending(drawn=self._drawn)) is None:
                self.tally.failure = "it sent fewer samples than it offered"
                return
            self._take_all(pending)
            self.tally.failure = self._conclude() if self.tally.samples else "it sent no samples"

    def release(self) -> None:
        """Free what only a running stream needs."""
        with self._busy:
            self._receiver.close()

    @contextmanager
    def _working(self) -> Iterator[None]:
        with self._busy:
            started = time.perf_counter()
            yield
            self.tally.seconds += time.perf_counter() - started

    def _reply(self, batch: pb.Batch) -> pb.Gradient:
        return self._receiver.answer(batch, self._take)

    def _take(self, smashed: Tensor, labels: Tensor, keys: Tensor | None) -> Tensor | None:
        gradient = self._process(smashed, labels, keys)
        self.tally.samples += len(labels)
        self.tally.steps += 1
        return gradient

    def _take_all(self, batches: Iterable[tuple[Tensor, Tensor, Tensor]]) -> None:
        for batch in batches:
            self._take(*batch)

    def _process(self, smashed: Tensor, labels: Tensor, keys: Tensor | None) -> Tensor | None:
        raise NotImplementedError

    def _conclude(self) -> str:
        """Complete the tally. Return why the round cannot count, or an empty string."""
        raise NotImplementedError


class TrainingSession(Session):
    weights: Weights
    record: Record
    repairs: Repairs
    holds = 0
    _drawn = True

    def __init__(
        self,
        validator: BatchValidator,
        receiver: Receiver,
        new_replica: Callable[[], Replica],
        *,
        record: bool,
        repairer: Repairer | None = None,
        observe_only: bool = False,
    ) -> None:
        super().__init__(validator, receiver)
        self._new_replica, self._keeps_record = new_replica, record
        self._repairer, self._observe_only = repairer, observe_only
        self._repairs: list[Repairs] = []
        self._replica: Replica | None = None
        self._recorder: Recorder | None = None

    def release(self) -> None:
        super().release()
        with self._busy:
            if self._recorder:
                self._recorder.close()
            self._replica = self._recorder = None

    def _reply(self, batch: pb.Batch) -> pb.Gradient:
        self.holds = batch.holds
        return super()._reply(batch)

    def _process(self, smashed: Tensor, labels: Tensor, keys: Tensor | None) -> Tensor:
        if self._replica is None:
            self._replica = self._new_replica()
            self._recorder = Recorder(self._validator.cut_shape) if self._keeps_record else None
        if self._recorder:
            self._recorder.append(smashed, labels)
        repairs, targets = (
            self._repairer(smashed, labels, keys) if self._repairer else (Repairs.none(labels), labels)
        )
        self._repairs.append(repairs)
        if self._observe_only:
            return self._replica.train_on(smashed, labels)
        if repairs.kept.all():
            return self._replica.train_on(smashed, targets)
        gradient = torch.zeros_like(smashed)
        if repairs.kept.any():
            gradient[repairs.kept] = self._replica.train_on(smashed[repairs.kept], targets[repairs.kept])
        return gradient

    def _conclude(self) -> str:
        assert self._replica
        weights = self._replica.weights()
        self.weights = spilled(weights)
        self.tally.loss = self._replica.total_loss / max(1, self._replica.samples)
        if self._recorder:
            self.record, self.repairs = self._recorder.read(), Repairs.joined(self._repairs)
        defect = find_defect(weights, weights)
        return f"its samples broke its replica: {defect}" if defect else ""


class EvaluationSession(Session):
    test: Predictions
    validation: Predictions

    def __init__(self, validator: BatchValidator, receiver: Receiver, server_half: nn.Module) -> None:
        super().__init__(validator, receiver)
        self._server_half, self._validation = server_half, 0
        self._logits: list[Tensor] = []
        self._labels: list[Tensor] = []

    def answer(self, batch: pb.Batch) -> pb.Gradient:
        self._validation = self._validation or batch.validation
        return super().answer(batch)

    @torch.no_grad()
    def _process(self, smashed: Tensor, labels: Tensor, keys: Tensor | None) -> None:
        self._logits.append(self._server_half(smashed).reshape(len(labels), -1))
        self._labels.append(labels)

    def _conclude(self) -> str:
        sent = Predictions(
            torch.cat(self._logits).double().softmax(1).numpy(), torch.cat(self._labels).numpy()
        )
        self._logits.clear()
        self.validation, self.test = (
            sent.take(slice(self._validation)),
            sent.take(slice(self._validation, None)),
        )
        self.tally.validation_confusion.CopyFrom(encode(torch.from_numpy(self.validation.confusion)))
        self.tally.confusion.CopyFrom(encode(torch.from_numpy(self.test.confusion)))
        return "" if is_scorable(sent.probabilities) else "the model's output for its samples is not finite"


def assess_sessions(sessions: Mapping[str, Session], classes: Sequence[str], positive: str) -> dict[str, Any]:
    """All that the coordinator learns of the probabilities in an evaluation round."""
    scored = {name: own for name, own in sorted(sessions.items()) if isinstance(own, EvaluationSession)}
    if not scored:
        return {}
    test = Predictions.joined([own.test for own in scored.values()])
    validation = Predictions.joined([own.validation for own in scored.values()])
    sites = {name: own.test for name, own in scored.items()}
    return assess(test, validation, sites, classes, positive_name=positive, private=True)
