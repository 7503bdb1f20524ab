"""Tensors to and from protocol messages."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch.nn import functional

from healsplit_flwr.transport.v1 import main_server_pb2 as pb

MAX_AXES = 8
CHUNK_BYTES = 1 << 20
BITS = {pb.Tensor.FLOAT32: 32, pb.Tensor.BFLOAT16: 16, pb.Tensor.SCALED_INT8: 8}
_BLOCK = 64
_WIRE_TYPES = {
    torch.float32: pb.Tensor.FLOAT32,
    torch.int64: pb.Tensor.INT64,
    torch.bfloat16: pb.Tensor.BFLOAT16,  # Small gradients would underflow in float16.
}
_TORCH_TYPES: dict[int, torch.dtype] = {wire: dtype for dtype, wire in _WIRE_TYPES.items()}


class MalformedTensor(ValueError):
    """A message that is not the tensor it claims to be, or not the one that was expected."""


def encode(tensor: torch.Tensor) -> pb.Tensor:
    return pb.Tensor(type=_WIRE_TYPES[tensor.dtype], shape=tensor.shape, data=_bytes(tensor))


def encode_floats(tensor: torch.Tensor, bits: int) -> pb.Tensor:
    """No block of the 8-bit form spans two samples, so a huge one cannot blur another."""
    if bits == 8 and _scaled_bytes(tensor.shape) < 2 * tensor.numel():
        rows = tensor.detach().float().reshape(len(tensor), -1)
        blocks = functional.pad(rows, (0, -rows.shape[1] % _BLOCK)).reshape(-1, _BLOCK)
        factors = (blocks.abs().amax(1, keepdim=True) / 127).clamp_min(torch.finfo().tiny)
        data = _bytes(factors) + _bytes((blocks / factors).round().to(torch.int8))
        return pb.Tensor(type=pb.Tensor.SCALED_INT8, shape=tensor.shape, data=data)
    return encode(tensor if bits == 32 else tensor.bfloat16())


def decode(message: pb.Tensor) -> torch.Tensor:
    """Allocates in proportion to what the message holds, whatever shape it claims."""
    scaled, dtype = message.type == pb.Tensor.SCALED_INT8, _TORCH_TYPES.get(message.type)
    if not (scaled or dtype):
        raise MalformedTensor(f"the tensor type {message.type} is unknown")
    if len(message.shape) > MAX_AXES or 0 in message.shape:
        raise MalformedTensor(f"a tensor has at most {MAX_AXES} axes, none of them empty")
    shape, data = tuple(message.shape), bytearray(message.data)
    if len(data) != (math.prod(shape) * dtype.itemsize if dtype else _scaled_bytes(shape)):
        raise MalformedTensor(f"{len(data)} bytes do not fill the shape {shape}")
    if dtype:
        return torch.frombuffer(data, dtype=dtype).view(shape)
    count = len(data) // (_BLOCK + 4)
    factors = torch.frombuffer(data, dtype=torch.float32, count=count)
    blocks = torch.frombuffer(data, dtype=torch.int8, offset=4 * count).view(count, _BLOCK) * factors[:, None]
    return blocks.view(math.prod(shape[:1]), -1)[:, : math.prod(shape[1:])].reshape(shape)


def wire_bytes(shape: Sequence[int], bits: int) -> int:
    """What `encode_floats` makes of a tensor of this shape."""
    return math.prod(shape) * bits // 8 if bits > 8 else min(_scaled_bytes(shape), 2 * math.prod(shape))


def _scaled_bytes(shape: Sequence[int]) -> int:
    return math.prod(shape[:1]) * -(-math.prod(shape[1:]) // _BLOCK) * (_BLOCK + 4)


def _bytes(tensor: torch.Tensor) -> bytes:
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()


def chunks(name: str, data: bytes) -> Iterator[pb.Chunk]:
    for start in range(0, len(data), CHUNK_BYTES):
        yield pb.Chunk(name=name, data=data[start : start + CHUNK_BYTES])
