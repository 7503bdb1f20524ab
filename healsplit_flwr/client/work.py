"""A client's work for one message. Its result depends on no earlier one."""

import json
import os
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from flwr.app import ConfigRecord, MetricRecord, RecordDict
from torch import Tensor

from healsplit_flwr.client.setup import Client, log, prepare
from healsplit_flwr.config.hosts import SiteFile
from healsplit_flwr.data import Subset
from healsplit_flwr.data.augmentation import augmented
from healsplit_flwr.inputs import kind_of
from healsplit_flwr.split.evaluation import batches
from healsplit_flwr.split.learner import Learner
from healsplit_flwr.split.loop import draw_epochs, train_client
from healsplit_flwr.support.compute import find_device, place
from healsplit_flwr.support.seeds import derive_seed
from healsplit_flwr.transport import messages
from healsplit_flwr.transport.channel import Endpoint, Tls
from healsplit_flwr.transport.stream import as_batch
from healsplit_flwr.types import Hooks, Samples, Weights


def train(content: RecordDict, site_file: str | None, own: Samples | None = None) -> RecordDict:
    """Train on `own` samples, or else on this client's share of the data set that the order names."""
    started, client = time.perf_counter(), prepare(content, site_file, own)
    order = client.order
    seed = derive_seed(order.settings.seed, order.round, order.client)
    done = _deposit(client, seed) if client.frozen else _stream(client, seed)
    reply = RecordDict({messages.METRICS: MetricRecord({messages.EXAMPLES: done.samples})})
    reply[messages.ARRAYS] = messages.to_record(done.weights)
    if client.simulated:
        if client.role.attack.attack != "none":
            reply[messages.TRUTH] = ConfigRecord({"rows": [*done.poison], "labels": [*done.poison.values()]})
        # A worker's parent is the daemon of its Ray node.
        host, busy = f"{socket.gethostname()}/{os.getppid()}", time.perf_counter() - started - done.waited
        reply[messages.EFFORT] = ConfigRecord(
            {"host": host, "worker": os.getpid(), "busy": busy, "waited": done.waited}
        )
    return reply


@torch.no_grad()
def evaluate(content: RecordDict, site_file: str | None) -> RecordDict:
    """Send the local validation and test samples to the main server, which counts the answers."""
    client = prepare(content, site_file)
    samples, validation = client.share.held_out, client.share.validation
    if client.frozen and len(samples):
        client.deposit(client.encode(samples), validation=validation)
    else:
        half = place(client.halves.client.eval(), find_device(client.training.device))
        with client.call() as ask:
            for images, labels in batches(samples, client.training.batch_size):
                batch = as_batch(half(images), labels, client.training.wire_bits)
                batch.validation = validation
                ask.post(batch)
    return RecordDict({messages.METRICS: MetricRecord({messages.EXAMPLES: len(samples) - validation})})


def describe(content: RecordDict, site_file: str | None) -> RecordDict:
    """Summarize the training samples, for the layout that all sites will share."""
    client = prepare(content, site_file)
    data = client.share.train
    assert isinstance(data, Subset)
    for note in data.dataset.notes:
        log.warning("%s", note)
    summary = kind_of(client.order.task).summarize(data.dataset.pixels, data.indices)
    return RecordDict({messages.SUMMARY: ConfigRecord({"json": json.dumps(summary)})})


def time_link(_: RecordDict, site_file: str) -> RecordDict:
    site = SiteFile.read(Path(site_file))
    milliseconds = Endpoint(site.main_server, Tls.of(site)).round_trip_ms()
    return RecordDict({messages.METRICS: MetricRecord({messages.ROUND_TRIP: milliseconds})})


@dataclass
class _Done:
    samples: int = 0
    weights: Weights = field(default_factory=dict)
    waited: float = 0.0
    poison: dict[int, int] = field(default_factory=dict)
    """The position and the label of each sample that an attack changed."""


def _stream(client: Client, seed: int) -> _Done:
    order, campaign, done = client.order, client.campaign(seed), _Done()
    hooks = campaign or Hooks()
    learner = Learner(client.halves.client, order.settings, seed=seed, proximal_mu=order.proximal_mu)
    data = augmented(client.share.train, client.training, order.task, seed=seed)
    drawn: list[Tensor] = []
    with client.stream() as stream:

        def receive() -> Tensor:
            before = time.perf_counter()
            gradient = stream.receive()
            done.waited += time.perf_counter() - before
            return gradient

        def send(smashed: Tensor, labels: Tensor) -> Callable[[], Tensor]:
            stream.send(smashed, labels, client.keys(drawn.pop()))
            return receive

        done.samples = train_client(
            learner,
            data,
            send,
            client.training,
            seed=seed,
            hooks=hooks,
            announce=drawn.append,
            window=order.window,
        )
    done.weights, done.poison = hooks.weights(learner.weights()), campaign.poison() if campaign else {}
    return done


def _deposit(client: Client, seed: int) -> _Done:
    """The main server does the training, on a draw that both sides can compute."""
    samples, poison = client.frozen_samples()
    settings, own = client.training, len(client.share.train)
    draws = len(samples) * min(own, settings.samples_per_round or own) // own
    before = time.perf_counter()
    client.deposit(samples, draws=draws, seed=seed)
    done = _Done(draws * settings.local_epochs, waited=time.perf_counter() - before)
    if poison:
        drawn = torch.cat(list(draw_epochs(len(samples), draws, settings.local_epochs, seed))).tolist()
        done.poison = {position: poison[row] for position, row in enumerate(drawn) if row in poison}
    return done
