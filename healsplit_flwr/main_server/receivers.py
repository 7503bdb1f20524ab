"""The main server's part in each way of training: how a client's samples arrive. See `split/modes.py`."""

from collections.abc import Callable, Iterable
from typing import Protocol

import grpc
from torch import Tensor

from healsplit_flwr.main_server.authentication import Refusal
from healsplit_flwr.main_server.deposits import DepositReceiver
from healsplit_flwr.main_server.validation import BatchValidator
from healsplit_flwr.split.modes import Deposits, Mode
from healsplit_flwr.transport.codec import BITS, encode_floats
from healsplit_flwr.transport.v1 import main_server_pb2 as pb

Take = Callable[[Tensor, Tensor, Tensor | None], Tensor | None]
"""Processes a batch's smashed data, labels and keys. It returns the gradient, if there is one."""


class Receiver(Protocol):
    rows: int
    """The most samples in one message."""

    def answer(self, batch: pb.Batch, take: Take) -> pb.Gradient: ...

    def pending(self, *, drawn: bool) -> Iterable[tuple[Tensor, Tensor, Tensor]] | None:
        """The batches that are left to process once the stream has ended, or None if some never came.

        They are the round's random draw if `drawn`, and else all samples in order.
        """

    def overhead(self, batch: pb.Batch) -> int:
        """The bytes of a message that count as traffic, besides its smashed data and labels."""

    def close(self) -> None: ...


class StreamReceiver:
    """Each batch is processed as it comes."""

    def __init__(self, validator: BatchValidator, *_: object, **__: object) -> None:
        self._validator, self.rows, self._received = validator, validator.batch_size, 0

    def answer(self, batch: pb.Batch, take: Take) -> pb.Gradient:
        smashed, labels = self._validator.read(batch)
        self._received += len(labels)
        if self._received > self._validator.max_samples:
            reason = f"a client may send at most {self._validator.max_samples} samples in a round"
            raise Refusal(grpc.StatusCode.RESOURCE_EXHAUSTED, reason)
        gradient, bits = take(smashed.float(), labels, None), BITS[batch.smashed.type]
        return pb.Gradient(gradient=None if gradient is None else encode_floats(gradient, bits))

    def pending(self, *, drawn: bool) -> tuple[()]:
        return ()

    def overhead(self, batch: pb.Batch) -> int:
        return 0

    def close(self) -> None:
        pass


RECEIVERS: dict[str, Callable[..., Receiver]] = {
    Mode.name: StreamReceiver,
    Deposits.name: DepositReceiver,
}
"""Each takes the validator, the deposits that the main server holds, the client's name and the `epochs`."""
