"""A client's stream to the main server."""

import queue
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import grpc
from torch import Tensor

from healsplit_flwr.transport.channel import Endpoint, MainServerError, call_metadata
from healsplit_flwr.transport.codec import encode, encode_floats
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.transport.v1.main_server_pb2_grpc import MainServerStub

_MOST_POSTED = 16


class Call:
    """Answers come in the order of the batches. Calling it sends a batch and waits for its answer."""

    def __init__(self, put: Callable[[pb.Batch], None], answers: Iterator[pb.Gradient]) -> None:
        self.send, self._answers, self._posted = put, answers, 0

    def __call__(self, batch: pb.Batch) -> pb.Gradient:
        self.send(batch)
        return self.receive()

    def post(self, batch: pb.Batch) -> None:
        """Send a batch whose answer says nothing. It waits only so that unsent batches do not pile up."""
        self.send(batch)
        self._posted += 1
        self._drop(leave=_MOST_POSTED)

    def receive(self) -> pb.Gradient:
        self._drop(leave=0)
        return next(self._answers)

    def _drop(self, *, leave: int) -> None:
        while self._posted > leave:
            next(self._answers)
            self._posted -= 1


@contextmanager
def open_call(
    endpoint: Endpoint,
    *,
    client: str,
    token: str,
    timeout: float | None = None,
    through: Callable[[pb.Batch], pb.Batch] = lambda batch: batch,
) -> Iterator[Call]:
    """Leaving the block tells the main server that the client finished. An exception cancels the stream."""
    outbox: queue.SimpleQueue[pb.Batch | None] = queue.SimpleQueue()
    with endpoint.borrowed() as channel:
        call = MainServerStub(channel).Exchange(
            iter(outbox.get, None), metadata=call_metadata(token, client), timeout=timeout
        )
        try:
            yield Call(lambda batch: outbox.put(through(batch)), call)
            outbox.put(None)
            list(call)
        except grpc.RpcError as error:
            raise MainServerError(endpoint.address, error) from None
        finally:
            call.cancel()
            outbox.put(None)


def as_batch(smashed: Tensor, labels: Tensor, wire_bits: int) -> pb.Batch:
    return pb.Batch(smashed=encode_floats(smashed, wire_bits), labels=encode(labels))
