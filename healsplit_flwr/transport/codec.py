"""Tensors to and from protocol messages."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from healsplit_flwr.transport.v1 import main_server_pb2 as pb

MAX_AXES = 8
CHUNK_BYTES = 1 << 20
_WIRE_TYPES = {torch.float32: pb.Tensor.FLOAT32, torch.int64: pb.Tensor.INT64}
_ARRAY_TYPES: dict[int, np.dtype] = {pb.Tensor.FLOAT32: np.dtype("<f4"), pb.Tensor.INT64: np.dtype("<i8")}


class MalformedTensor(ValueError):
    """A message that is not the tensor it claims to be, or not the one that was expected."""


def encode(tensor: torch.Tensor) -> pb.Tensor:
    data = tensor.detach().cpu().numpy().tobytes()
    return pb.Tensor(type=_WIRE_TYPES[tensor.dtype], shape=tensor.shape, data=data)


def decode(message: pb.Tensor) -> torch.Tensor:
    """Allocates no more than the message holds, whatever shape it claims."""
    if (dtype := _ARRAY_TYPES.get(message.type)) is None:
        raise MalformedTensor(f"the tensor type {message.type} is unknown")
    if len(message.shape) > MAX_AXES or 0 in message.shape:
        raise MalformedTensor(f"a tensor has at most {MAX_AXES} axes, none of them empty")
    shape, data = tuple(message.shape), message.data
    if math.prod(shape) * dtype.itemsize != len(data):
        raise MalformedTensor(f"{len(data)} bytes do not fill the shape {shape}")
    return torch.from_numpy(np.frombuffer(data, dtype).reshape(shape).copy())


def chunks(name: str, data: bytes) -> Iterator[pb.Chunk]:
    for start in range(0, len(data), CHUNK_BYTES):
        yield pb.Chunk(name=name, data=data[start : start + CHUNK_BYTES])
