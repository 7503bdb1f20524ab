"""One client's place in one round: its token, its replica and what it sent."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import grpc
import torch
from torch import Tensor, nn

from healsplit_flwr.aggregation.layout import find_defect
from healsplit_flwr.defense.mending import Mender, Mending
from healsplit_flwr.main_server.delivery import Delivery
from healsplit_flwr.main_server.door import Refusal
from healsplit_flwr.main_server.recorder import Recorder
from healsplit_flwr.main_server.rules import BatchRules, integers
from healsplit_flwr.main_server.spill import Spill
from healsplit_flwr.split.learner import Replica
from healsplit_flwr.split.loop import draw_epochs
from healsplit_flwr.transport.codec import BITS, MalformedTensor, encode, encode_floats
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Readable, Record


class Seat:
    """Checks and counts a client's batches. `answer` and `finish` run on worker threads.

    With a `delivery`, the batches come from the client's holding once it is up to date.
    """

    def __init__(self, rules: BatchRules, delivery: Delivery | None = None) -> None:
        self.token = secrets.token_urlsafe(32)
        self.taken = False
        rows = rules.parcel if delivery else rules.batch_size
        self.batch_bytes = rows * (rules.sample_bytes + 2 * torch.int64.itemsize)
        self.tally = pb.Tally(failure="it never reached the main server")
        self._rules, self._delivery = rules, delivery
        self._busy = threading.Lock()

    def answer(self, batch: pb.Batch) -> pb.Gradient:
        with self._working():
            try:
                answer = self._reply(batch)
            except MalformedTensor as error:
                raise Refusal(grpc.StatusCode.INVALID_ARGUMENT, str(error)) from None
            tensors = [batch.smashed, batch.labels, answer.gradient]
            tensors += [batch.keys, batch.sketches] if self._delivery else []
            self.tally.bytes += sum(len(tensor.data) for tensor in tensors) + batch.offer.ByteSize()
            return answer

    def finish(self) -> None:
        """The client ended its stream in good order."""
        with self._working():
            if self._delivery and self._delivery.offer:
                if not (holding := self._delivery.finish()):
                    self.tally.failure = "it sent fewer samples than it offered"
                    return
                for rows in self._batches(self._delivery.offer):
                    self._take(holding.record.smashed[rows], holding.record.labels[rows], holding.keys[rows])
            self.tally.failure = self._conclude() if self.tally.samples else "it sent no samples"

    def release(self) -> None:
        """Free what only a running stream needs."""
        with self._busy:
            if self._delivery:
                self._delivery.close()

    @contextmanager
    def _working(self) -> Iterator[None]:
        with self._busy:
            started = time.perf_counter()
            yield
            self.tally.seconds += time.perf_counter() - started

    def _reply(self, batch: pb.Batch) -> pb.Gradient:
        if self._delivery:
            return self._delivery.answer(batch)
        smashed, labels = self._rules.read(batch)
        keys = integers(batch.keys, len(labels), "key") if batch.HasField("keys") else None
        if self.tally.samples + len(labels) > self._rules.max_samples:
            reason = f"a client may send at most {self._rules.max_samples} samples in a round"
            raise Refusal(grpc.StatusCode.RESOURCE_EXHAUSTED, reason)
        gradient = self._take(smashed.float(), labels, keys)
        bits = BITS[batch.smashed.type]
        return pb.Gradient(gradient=None if gradient is None else encode_floats(gradient, bits))

    def _take(self, smashed: Tensor, labels: Tensor, keys: Tensor | None) -> Tensor | None:
        gradient = self._process(smashed, labels, keys)
        self.tally.samples += len(labels)
        self.tally.steps += 1
        return gradient

    def _batches(self, offer: pb.Offer) -> Iterable[Tensor]:
        return torch.arange(offer.samples).split(self._rules.batch_size)

    def _process(self, smashed: Tensor, labels: Tensor, keys: Tensor | None) -> Tensor | None:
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
        delivery: Delivery | None = None,
    ) -> None:
        super().__init__(rules, delivery)
        self._new_replica, self._spill, self._keeps_record = new_replica, spill, record
        self._mender, self._observe_only = mender, observe_only
        self._mendings: list[Mending] = []
        self._keys: list[Tensor | None] = []
        self._replica: Replica | None = None
        self._recorder: Recorder | None = None

    @property
    def keys(self) -> Tensor | None:
        """Of the record's rows, if the client gave them all."""
        given = [keys for keys in self._keys if keys is not None]
        return torch.cat(given) if len(given) == len(self._keys) else None

    def release(self) -> None:
        super().release()
        with self._busy:
            if self._recorder:
                self._recorder.close()
            self._replica = self._recorder = None

    def _batches(self, offer: pb.Offer) -> Iterable[Tensor]:
        assert self._delivery
        epochs = draw_epochs(offer.samples, offer.draws, self._delivery.epochs, offer.seed)
        return (rows for epoch in epochs if len(epoch) for rows in epoch.split(self._rules.batch_size))

    def _process(self, smashed: Tensor, labels: Tensor, keys: Tensor | None) -> Tensor:
        if self._replica is None:
            self._replica = self._new_replica()
            self._recorder = Recorder(self._rules.cut_shape) if self._keeps_record else None
        if self._recorder:
            self._recorder.append(smashed, labels)
        mending, targets = (
            self._mender(smashed, labels, keys) if self._mender else (Mending.none(labels), labels)
        )
        self._mendings.append(mending)
        self._keys.append(keys)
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
    def __init__(self, rules: BatchRules, server_half: nn.Module, delivery: Delivery | None = None) -> None:
        super().__init__(rules, delivery)
        self._server_half, self._validation = server_half, 0
        self._confusions = torch.zeros(2, rules.classes, rules.classes, dtype=torch.int64)

    def answer(self, batch: pb.Batch) -> pb.Gradient:
        self._validation = self._validation or batch.validation
        return super().answer(batch)

    @torch.no_grad()
    def _process(self, smashed: Tensor, labels: Tensor, keys: Tensor | None) -> None:
        answers = self._server_half(smashed).reshape(len(labels), -1).argmax(1)
        tested = torch.arange(len(labels)) >= min(len(labels), self._validation - self.tally.samples)
        self._confusions.index_put_((tested.long(), labels, answers), torch.tensor(1), accumulate=True)

    def _conclude(self) -> str:
        self.tally.validation_confusion.CopyFrom(encode(self._confusions[0]))
        self.tally.confusion.CopyFrom(encode(self._confusions[1]))
        return ""
