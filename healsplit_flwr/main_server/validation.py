"""What a client's messages must look like in this run."""

import torch
from torch import Tensor

from healsplit_flwr.aggregation.weights import MAX_MAGNITUDE
from healsplit_flwr.config import Limits
from healsplit_flwr.transport.codec import MalformedTensor, decode
from healsplit_flwr.transport.deposit import parcel_size
from healsplit_flwr.transport.v1 import main_server_pb2 as pb


class BatchValidator:
    def __init__(self, cut_shape: tuple[int, ...], classes: int, batch_size: int, limits: Limits) -> None:
        self.cut_shape, self.classes, self.batch_size = cut_shape, classes, batch_size
        self.sample_bytes = 4 * torch.Size(cut_shape).numel()
        self.max_samples = limits.most_samples(self.sample_bytes)
        self.parcel = parcel_size(self.sample_bytes, batch_size)

    def read(self, batch: pb.Batch, most: int = 0) -> tuple[Tensor, Tensor]:
        most = most or self.batch_size
        rows = batch.smashed.shape[0] if batch.smashed.shape else 0
        if not 1 <= rows <= most or tuple(batch.smashed.shape[1:]) != self.cut_shape:
            raise MalformedTensor(f"smashed data must be 1 to {most} rows of shape {self.cut_shape}")
        labels, smashed = self.labels(batch, rows), decode(batch.smashed)
        if not smashed.is_floating_point():
            raise MalformedTensor("smashed data must be float32 or bfloat16")
        if not smashed.abs().max() <= MAX_MAGNITUDE:
            raise MalformedTensor(f"smashed data holds NaN, infinity or a value beyond {MAX_MAGNITUDE:g}")
        return smashed, labels

    def labels(self, batch: pb.Batch, rows: int) -> Tensor:
        labels = integers(batch.labels, rows, "label")
        if labels.min() < 0 or labels.max() >= self.classes:
            raise MalformedTensor(f"labels must be from 0 to {self.classes - 1}")
        return labels


def integers(message: pb.Tensor, rows: int, name: str) -> Tensor:
    if tuple(message.shape) != (rows,):
        raise MalformedTensor(f"there must be one {name} for each row of smashed data")
    if message.type != pb.Tensor.INT64:
        raise MalformedTensor(f"smashed data must be float32 or bfloat16, and {name}s int64")
    return decode(message)
