"""Inter-server gradient variance (the paper's Definition 1)."""

import copy
from collections.abc import Mapping

import torch
from torch import nn

from healsplit_flwr.split.loss import task_loss
from healsplit_flwr.support.seeds import generator, seeded
from healsplit_flwr.types import Record

_SAMPLES = 256


def gradient_variance(server_half: nn.Module, records: Mapping[str, Record], *, seed: int) -> float:
    """The mean squared distance of the clients' gradients from their mean, at the server half's weights."""
    half = copy.deepcopy(server_half)
    parameters = [parameter for parameter in half.parameters() if parameter.requires_grad]
    total, squares = torch.zeros(sum(p.numel() for p in parameters), dtype=torch.float64), 0.0
    for name, record in sorted(records.items()):
        batch = record.take(torch.randperm(len(record), generator=generator(seed, name))[:_SAMPLES])
        with seeded(seed, name):
            loss = task_loss(half.train(len(batch) > 1)(batch.smashed), batch.labels)
        parts = torch.autograd.grad(loss, parameters, materialize_grads=True)
        gradient = torch.cat([part.flatten() for part in parts]).cpu().double()
        total, squares = total + gradient, squares + float(gradient @ gradient)
    return squares / len(records) - float(total @ total) / len(records) ** 2
