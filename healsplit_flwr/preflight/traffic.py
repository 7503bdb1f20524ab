"""What `healsplit check` expects a round to send, and how long that takes."""

import copy
import math
import time

import torch

from healsplit_flwr.config.server import LABEL_BYTES
from healsplit_flwr.coordinator.model import InitialModel
from healsplit_flwr.coordinator.windows import sending_seconds, window_for
from healsplit_flwr.split.learner import Learner, Replica
from healsplit_flwr.support import eager
from healsplit_flwr.support.compute import one_thread_each
from healsplit_flwr.support.seeds import seeded
from healsplit_flwr.transport.codec import wire_bytes

_OPENING_TRIPS = 3
_TIMED_STEPS, _TIMED_SECONDS = 5, 1.0


def round_bytes(start: InitialModel, samples: int, invited: int) -> dict[str, int]:
    halves = start.halves
    sample_bytes = wire_bytes((1, *halves.cut_shape), start.settings.wire_bits)
    if start.mode.held:
        return {"total": samples * (sample_bytes + LABEL_BYTES)}
    parts = {
        "smashed data and labels, up": samples * (sample_bytes + LABEL_BYTES),
        "gradients, down": samples * sample_bytes,
        "client halves, both ways": 2 * invited * sum(t.nbytes for t in halves.client.state_dict().values()),
    }
    return parts | {"total": sum(parts.values())}


def training_time(start: InitialModel, samples: int) -> str:
    """For a client that sends so many samples, with a core of its own at each end."""
    settings, link = start.settings, start.settings.link
    window = window_for(link.round_trip_ms, settings, start.halves)
    client, server = _step_seconds(start, min(samples, settings.batch_size))
    sending, trip = sending_seconds(settings, start.halves), link.round_trip_ms / 1000
    step = max(client, server, sending, (client + server + 2 * sending + trip) / window)
    seconds = math.ceil(samples / settings.batch_size) * step + _OPENING_TRIPS * trip
    return (
        f"Over {link.description}, with a window of {window}, the largest client trains for about "
        f"{seconds:,.1f} s a round on cores like this machine's."
    )


def _step_seconds(start: InitialModel, size: int) -> tuple[float, float]:
    halves, times = copy.deepcopy(start.halves), list[tuple[float, float]]()
    front = Learner(halves.client, start.settings, seed=0)
    back = Replica(halves.server, start.settings, seed=0)
    with one_thread_each(), seeded("timing"):
        inputs, labels = start.mode.probe(start.task, size), torch.zeros(size, dtype=torch.int64)
        while len(times) < _TIMED_STEPS and sum(map(sum, times)) < _TIMED_SECONDS:
            begun = time.perf_counter()
            smashed, sent = front.forward(inputs), time.perf_counter()
            gradient, server = back.train_on(smashed, labels), time.perf_counter() - sent
            eager.backward(smashed, gradient)
            front.step()
            times.append((time.perf_counter() - begun - server, server))
    return min(times, key=sum)
