"""A client's stream to the main server."""

import queue
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import grpc
from torch import Tensor

from healsplit_flwr.transport.channel import Endpoint, MainServerError, call_metadata
from healsplit_flwr.transport.codec import decode, encode
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.transport.v1.main_server_pb2_grpc import MainServerStub

Ask = Callable[[pb.Batch], pb.Gradient]


@contextmanager
def open_call(endpoint: Endpoint, *, client: str, token: str, timeout: float | None = None) -> Iterator[Ask]:
    """Leaving the block tells the main server that the client finished. An exception cancels the stream."""
    outbox: queue.SimpleQueue[pb.Batch | None] = queue.SimpleQueue()
    with endpoint.reach() if endpoint.tls else endpoint.connect() as channel:
        call = MainServerStub(channel).Exchange(
            iter(outbox.get, None), metadata=call_metadata(token, client), timeout=timeout
        )

        def ask(batch: pb.Batch) -> pb.Gradient:
            outbox.put(batch)
            return next(call)

        try:
            yield ask
            outbox.put(None)
            list(call)
        except grpc.RpcError as error:
            raise MainServerError(endpoint.address, error) from None
        finally:
            call.cancel()
            outbox.put(None)


def as_batch(smashed: Tensor, labels: Tensor, wire_bits: int, keys: Tensor | None = None) -> pb.Batch:
    sent = smashed.bfloat16() if wire_bits == 16 else smashed
    return pb.Batch(smashed=encode(sent), labels=encode(labels), keys=None if keys is None else encode(keys))


@contextmanager
def open_stream(
    endpoint: Endpoint, *, client: str, token: str, timeout: float | None = None, wire_bits: int = 32
) -> Iterator[Callable[..., Tensor]]:
    """Yield a function from smashed data and labels to their gradient, which is empty in an evaluation."""
    with open_call(endpoint, client=client, token=token, timeout=timeout) as ask:

        def exchange(smashed: Tensor, labels: Tensor, keys: Tensor | None = None) -> Tensor:
            answer = ask(as_batch(smashed, labels, wire_bits, keys))
            return decode(answer.gradient).float() if answer.HasField("gradient") else smashed.new_empty(0)

        yield exchange
