"""Tensors to and from protocol messages."""

import math
from collections.abc import Iterator

import torch

from healsplit_flwr.transport.v1 import main_server_pb2 as pb

MAX_AXES = 8
CHUNK_BYTES = 1 << 20
_WIRE_TYPES = {
    torch.float32: pb.Tensor.FLOAT32,
    torch.int64: pb.Tensor.INT64,
    torch.bfloat16: pb.Tensor.BFLOAT16,  # Small gradients would underflow in float16.
}
_TORCH_TYPES: dict[int, torch.dtype] = {wire: dtype for dtype, wire in _WIRE_TYPES.items()}


class MalformedTensor(ValueError):
    """A message that is not the tensor it claims to be, or not the one that was expected."""


def encode(tensor: torch.Tensor) -> pb.Tensor:
    data = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()
    return pb.Tensor(type=_WIRE_TYPES[tensor.dtype], shape=tensor.shape, data=data)


def decode(message: pb.Tensor) -> torch.Tensor:
    """Allocates no more than the message holds, whatever shape it claims."""
    if (dtype := _TORCH_TYPES.get(message.type)) is None:
        raise MalformedTensor(f"the tensor type {message.type} is unknown")
    if len(message.shape) > MAX_AXES or 0 in message.shape:
        raise MalformedTensor(f"a tensor has at most {MAX_AXES} axes, none of them empty")
    shape, data = tuple(message.shape), message.data
    if math.prod(shape) * dtype.itemsize != len(data):
        raise MalformedTensor(f"{len(data)} bytes do not fill the shape {shape}")
    return torch.frombuffer(bytearray(data), dtype=dtype).view(shape)


def chunks(name: str, data: bytes) -> Iterator[pb.Chunk]:
    for start in range(0, len(data), CHUNK_BYTES):
        yield pb.Chunk(name=name, data=data[start : start + CHUNK_BYTES])
