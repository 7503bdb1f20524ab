"""Samples that cross the network once: the client's side, and what both sides agree on."""

import hashlib

import torch
from torch import Tensor

from healsplit_flwr.transport.codec import CHUNK_BYTES, encode
from healsplit_flwr.transport.stream import Call, as_batch
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Keyed

_LARGEST_PARCEL = 4096


def parcel_size(sample_bytes: int, batch_size: int) -> int:
    return max(batch_size, min(_LARGEST_PARCEL, CHUNK_BYTES // sample_bytes))


def digest(keys: Tensor, labels: Tensor) -> bytes:
    return hashlib.sha256(torch.stack([keys, labels]).numpy().tobytes()).digest()


def deposit(
    ask: Call,
    samples: Keyed,
    *,
    parcel: int,
    wire_bits: int,
    draws: int = 0,
    seed: int = 0,
    validation: int = 0,
) -> None:
    """Bring the main server's copy of `samples` up to date."""
    offer = pb.Offer(
        digest=digest(samples.keys, samples.labels), samples=len(samples), draws=draws, seed=seed
    )
    if ask(pb.Batch(offer=offer, validation=validation)).unchanged:
        return
    for rows in torch.arange(len(samples)).split(parcel):
        listing = pb.Batch(keys=encode(samples.keys[rows]), labels=encode(samples.labels[rows]))
        if wanted := list(ask(listing).wanted):
            ask.post(as_batch(*samples.batch(rows[wanted]), wire_bits))
