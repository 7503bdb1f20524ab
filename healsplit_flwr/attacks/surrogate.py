"""The colluders' stand-in for the server half, which no client ever receives."""

import copy

import torch
from torch import nn

from healsplit_flwr.attacks.base import AttackContext
from healsplit_flwr.split.learner import Replica
from healsplit_flwr.split.loop import replay
from healsplit_flwr.support.seeds import derive_seed, generator
from healsplit_flwr.types import Record

_SAMPLES = 1024
_EPOCHS = 3


def clean_record(context: AttackContext) -> Record:
    """Some of the colluders' clean samples, passed through this round's client half."""
    if "clean record" not in context.memo:
        rows = torch.randperm(len(context.data), generator=generator(context.shared_seed, context.round))
        images, labels = context.data.batch(rows[:_SAMPLES])
        front = Replica(copy.deepcopy(context.halves.client), context.settings, seed=context.shared_seed)
        with torch.no_grad():
            smashed = torch.cat([front.forward(batch) for batch in images.split(context.settings.batch_size)])
        context.memo["clean record"] = Record(smashed, labels)
    return context.memo["clean record"]


def surrogate(context: AttackContext) -> nn.Module:
    """A server half trained from scratch on `clean_record`, once a round."""
    if "surrogate" not in context.memo:
        replica = Replica(copy.deepcopy(context.halves.server), context.settings, seed=context.shared_seed)
        for epoch in range(_EPOCHS):
            seed = derive_seed(context.shared_seed, context.round, epoch)
            replay(replica, clean_record(context), batch_size=context.settings.batch_size, seed=seed)
        context.memo["surrogate"] = replica.module.eval().requires_grad_(False)
    return context.memo["surrogate"]
