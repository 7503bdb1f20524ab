"""Findings to and from protocol messages."""

import torch
from torch import Tensor

from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Findings


def to_message(findings: Findings, labels: Tensor) -> pb.Findings:
    return pb.Findings(
        labels=labels.tolist(), **{name: part.tolist() for name, part in vars(findings).items()}
    )


def from_message(message: pb.Findings) -> tuple[Findings, Tensor]:
    rows, issues, suggested, labels = (
        torch.tensor(list(part), dtype=torch.int64)
        for part in (message.rows, message.issues, message.suggested, message.labels)
    )
    return Findings(rows, issues, suggested, torch.tensor(list(message.scores))), labels
