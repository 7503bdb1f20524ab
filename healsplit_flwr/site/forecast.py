"""The bytes of smashed data, and of what goes with it, that a whole run would take from a site."""

import math
from collections import Counter

import torch

from healsplit_flwr.config import FederationSettings
from healsplit_flwr.site.client import Client
from healsplit_flwr.site.gate import TENSORS, THUMBNAILS, WEIGHTS
from healsplit_flwr.split.modes import MODES
from healsplit_flwr.transport.codec import wire_bytes
from healsplit_flwr.types import SKETCH_WORDS

_WORD, _SCORE = torch.int64.itemsize, torch.float32.itemsize


def is_audited(settings: FederationSettings) -> bool:
    return settings.strategy.startswith("healsplit") and settings.findings != "off"


def forecast(client: Client, settings: FederationSettings, cut_shape: tuple[int, ...]) -> Counter[str]:
    """Under the names of the site's log, if the site takes part in every round and none is repeated."""
    train, parts = len(client.data.train), Counter[str]()
    scored = len(client.data.held_out) * (settings.evaluation == "federated")
    audited = (train + len(client.data.held_out)) * is_audited(settings)
    if MODES[client.order.mode].held:
        streamed, deposited = 0, max(train + scored, audited)
    else:
        drawn = min(train, client.training.samples_per_round or train) * settings.local_epochs
        evaluations = math.ceil(settings.rounds / settings.evaluation_interval)
        streamed, deposited = settings.rounds * drawn + evaluations * scored, audited
        parts[WEIGHTS] = settings.rounds * sum(value.nbytes for value in client.weights.values())
    parts[TENSORS["smashed"]] = (streamed + deposited) * wire_bytes((1, *cut_shape), settings.wire_bits)
    parts[TENSORS["labels"]] = (streamed + 2 * deposited) * _WORD  # A deposit is listed before it is sent.
    parts[TENSORS["keys"]] = deposited * _WORD
    if client.site and client.site.allow.thumbnails:
        parts[THUMBNAILS] = audited * SKETCH_WORDS * _WORD
    else:
        parts[TENSORS["copies"]] = audited * (SKETCH_WORDS * _WORD + _SCORE)
    return +parts
