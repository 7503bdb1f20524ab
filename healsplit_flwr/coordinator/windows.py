"""How many batches a client keeps in flight: the fewest that fill its link, as each ages the gradients."""

import math

from healsplit_flwr.config import FederationSettings
from healsplit_flwr.models import Halves
from healsplit_flwr.split.modes import mode_of
from healsplit_flwr.transport.codec import wire_bytes

_NEAR_SECONDS = 0.004
_SAMPLE_SECONDS, _SMALL_MODEL = 4e-4, 400_000
"""A step is taken to last so long for each sample, and longer in proportion if the model has more weights."""
_WIDEST = 32
_FEWEST_TRIPS = 3
"""A short round waits so often anyway to open its stream, and learns worse if it is sent all at once."""


def window_for(round_trip_ms: float, settings: FederationSettings, halves: Halves) -> int:
    """It follows from the settings and the model's size, and never from a clock on this machine."""
    if not mode_of(halves).trains_client:
        return 1
    if settings.window:
        return settings.window
    sending = sending_seconds(settings, halves)
    if (away := round_trip_ms / 1000 + 2 * sending) < _NEAR_SECONDS:
        return 1
    weights = sum(p.numel() for half in (halves.client, halves.server) for p in half.parameters())
    step = settings.batch_size * _SAMPLE_SECONDS * max(1, weights / _SMALL_MODEL)
    batches = settings.samples_per_round * settings.local_epochs // settings.batch_size
    widest = min(_WIDEST, max(1, batches // _FEWEST_TRIPS)) if settings.samples_per_round else _WIDEST
    return min(widest, 1 + math.ceil(away / max(step, sending)))


def sending_seconds(settings: FederationSettings, halves: Halves) -> float:
    """How long the link takes for one batch, one way."""
    size = wire_bytes((settings.batch_size, *halves.cut_shape), settings.wire_bits)
    return size / settings.link.bytes_per_second
