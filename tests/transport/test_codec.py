"""The tensor codec, on tensors and on whatever a hostile client could send in their place."""

import math
import random
import struct
import tracemalloc
from collections import Counter

import pytest
import torch
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st

from healsplit_flwr.config import Limits
from healsplit_flwr.main_server.validation import BatchValidator
from healsplit_flwr.transport.codec import (
    CHUNK_BYTES,
    MalformedTensor,
    chunks,
    decode,
    encode,
    encode_floats,
    wire_bytes,
)
from healsplit_flwr.transport.v1 import main_server_pb2 as pb

TRIALS = 20_000
SIDES = [0, 1, 1, 1, 2, 2, 3, 2**16, 2**31, 2**32 - 1]


def test_the_wire_format_is_row_major_and_little_endian():
    message = encode(torch.tensor([[1.0, 2.0], [3.0, 4.0]]).T)
    assert (list(message.shape), message.data) == ([2, 2], struct.pack("<4f", 1, 3, 2, 4))
    assert encode(torch.tensor([-2])).data == struct.pack("<q", -2)


@pytest.mark.parametrize(
    "tensor",
    [
        torch.tensor(2.5),
        torch.tensor([-(2**63), 2**63 - 1]),
        torch.tensor([math.inf, 1e-45], requires_grad=True),
        torch.arange(48.0).view(2, 3, 2, 4).contiguous(memory_format=torch.channels_last),
        torch.arange(10)[::3],
        torch.tensor([1e-30, 3.0], dtype=torch.bfloat16),
    ],
    ids=["scalar", "int64", "extremes", "channels-last", "strided", "bfloat16"],
)
def test_a_tensor_survives(tensor):
    decoded = decode(pb.Tensor.FromString(encode(tensor).SerializeToString()))
    assert decoded.dtype == tensor.dtype and torch.equal(decoded, tensor)


@pytest.mark.parametrize("shape", [(2**28,), (2**16,) * 4, (2**32 - 1,) * 8])
@pytest.mark.parametrize("data", [b"", b"1234"])
def test_a_claimed_shape_allocates_nothing_even_if_its_size_wraps_to_zero(shape, data):
    tracemalloc.start()
    try:
        with pytest.raises(MalformedTensor, match="do not fill"):
            decode(pb.Tensor(type=pb.Tensor.FLOAT32, shape=shape, data=data))
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_fuzzed_fields_are_refused_or_decode_to_exactly_their_bytes():
    rng, accepted = random.Random(1), 0
    for _ in range(TRIALS):
        shape = rng.choices(SIDES, k=rng.choice([0, 1, 2, 2, 3, 4, 8, 9, 70]))
        size = max(0, math.prod(shape) * rng.choice([2, 4, 8]) % 2**12 + rng.choice([0, 0, 0, -1, 1]))
        message = pb.Tensor(type=rng.choice([-1, 0, 1, 1, 2, 2, 3, 4]), shape=shape, data=rng.randbytes(size))
        try:
            tensor = decode(message)
        except MalformedTensor:
            continue
        accepted += 1
        assert encode(tensor) == message
    assert TRIALS / 50 < accepted < TRIALS / 2


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        removed, inserted = rng.choice([(1, 1), (1, 1), (1, 1), (4, 4), (0, 1), (1, 0), (len(data), 0)])
        data[at : at + removed] = rng.choice([rng.randbytes(inserted), b"\xff" * inserted, bytes(inserted)])
    return bytes(data)


def test_a_fuzzed_batch_is_refused_or_safe_to_train_on():
    rules, rng, outcomes = BatchValidator((2, 3), 3, 4, Limits()), random.Random(2), Counter()
    valid = pb.Batch(smashed=encode(torch.ones(2, 2, 3)), labels=encode(torch.tensor([0, 2])))
    for _ in range(TRIALS):
        try:
            smashed, labels = rules.read(pb.Batch.FromString(mutated(valid.SerializeToString(), rng)))
        except (DecodeError, MalformedTensor) as error:
            outcomes[type(error)] += 1
            continue
        outcomes[None] += 1
        assert smashed.is_floating_point() and labels.dtype == torch.int64
        assert smashed.shape == (len(labels), 2, 3) and smashed.isfinite().all()
        assert set(labels.tolist()) <= {0, 1, 2}
    assert min(outcomes[kind] for kind in (None, DecodeError, MalformedTensor)) > TRIALS / 50


@pytest.mark.parametrize(("size", "count"), [(1, 1), (CHUNK_BYTES, 1), (CHUNK_BYTES + 1, 2)])
def test_chunks_join_to_the_whole(size, count):
    data = random.Random(3).randbytes(size)
    parts = list(chunks("name", data))
    assert len(parts) == count and b"".join(part.data for part in parts) == data


@given(st.lists(st.integers(1, 70), min_size=2, max_size=3), st.integers(0, 99))
def test_eight_bits_err_by_a_step_of_each_samples_own_scale(shape, seed):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    values[0] *= 1e12
    values[1:2] = 0
    message = encode_floats(values, 8)
    assert len(message.data) == wire_bytes(shape, 8) <= 2 * values.numel()
    errors, sizes = (part.abs().flatten(1).amax(1) for part in (decode(message) - values, values))
    assert (errors <= sizes / 253).all()


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_eight_bits_hide_no_value_that_is_not_finite(value):
    values = torch.ones(2, 64)
    values[0, 3] = value
    assert not decode(encode_floats(values, 8)).isfinite().all()


@pytest.mark.parametrize("shape", [[], [2, 65], [3, 64], [2**31, 2**31]])
def test_eight_bit_data_must_fill_its_shape(shape):
    with pytest.raises(MalformedTensor):
        decode(pb.Tensor(type=pb.Tensor.SCALED_INT8, shape=shape, data=bytes(2 * 68)))
