"""A client's work for one message. Its result depends on no earlier one."""

import copy
import os
import socket
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from flwr.app import ConfigRecord, MetricRecord, RecordDict
from torch import Tensor

from healsplit_flwr.attacks import AttackContext
from healsplit_flwr.attacks.campaign import Campaign
from healsplit_flwr.attacks.registry import build_attacks
from healsplit_flwr.config import AttackSettings, ClientSettings, DefenseSettings, TrainingSettings
from healsplit_flwr.config.groups import DataSettings, ModelSettings, OddSite
from healsplit_flwr.config.hosts import SITE_KEY, SiteFile
from healsplit_flwr.data import Dataset, load_dataset, partition
from healsplit_flwr.data.partitions import round_cap
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models import Halves, build_halves
from healsplit_flwr.split.evaluation import batches
from healsplit_flwr.split.learner import Learner
from healsplit_flwr.split.loop import Exchange, train_client
from healsplit_flwr.support.compute import find_device, place
from healsplit_flwr.support.seeds import derive_seed, generator
from healsplit_flwr.transport import messages
from healsplit_flwr.transport.channel import Endpoint, Tls
from healsplit_flwr.transport.messages import Order, Role
from healsplit_flwr.transport.stream import open_stream
from healsplit_flwr.types import Hooks, Samples


@dataclass(frozen=True)
class _Client:
    order: Order
    halves: Halves
    endpoint: Endpoint
    train: Samples
    test: Samples
    attack: AttackSettings
    colluders: Samples
    defense: DefenseSettings
    training: TrainingSettings
    simulated: bool

    def stream(self) -> AbstractContextManager[Exchange]:
        order, bits = self.order, self.training.wire_bits
        return open_stream(
            self.endpoint, client=order.client, token=order.token, timeout=order.timeout, wire_bits=bits
        )


def train(content: RecordDict, site_file: str | None, own: Samples | None = None) -> RecordDict:
    """Train on `own` samples, or else on this client's share of the data set that the order names."""
    started, waited = time.perf_counter(), 0.0
    client = _prepare(content, site_file, own)
    order, half = client.order, client.halves.client
    seed = derive_seed(order.settings.seed, order.round, order.client)
    campaign = _campaign(client, seed)
    hooks = campaign or Hooks()
    learner = Learner(half, order.settings, seed=seed, proximal_mu=order.proximal_mu)
    with client.stream() as exchange:

        def timed(smashed: Tensor, labels: Tensor) -> Tensor:
            nonlocal waited
            before = time.perf_counter()
            gradient = exchange(smashed, labels)
            waited += time.perf_counter() - before
            return gradient

        sent = train_client(learner, client.train, timed, client.training, seed=seed, hooks=hooks)
    reply = RecordDict({messages.METRICS: MetricRecord({messages.EXAMPLES: sent})})
    reply[messages.ARRAYS] = messages.to_record(hooks.weights(learner.weights()))
    if campaign and client.simulated:
        reply[messages.TRUTH] = ConfigRecord(
            {"rows": campaign.poisoned_rows(), "labels": campaign.poisoned_labels()}
        )
    if client.simulated:
        # A worker's parent is the daemon of its Ray node.
        host, busy = f"{socket.gethostname()}/{os.getppid()}", time.perf_counter() - started - waited
        reply[messages.EFFORT] = ConfigRecord(
            {"host": host, "worker": os.getpid(), "busy": busy, "waited": waited}
        )
    return reply


@torch.no_grad()
def evaluate(content: RecordDict, site_file: str | None) -> RecordDict:
    """Send the local test samples to the main server, which counts the answers."""
    client = _prepare(content, site_file)
    half = place(client.halves.client.eval(), find_device(client.training.device))
    with client.stream() as exchange:
        for images, labels in batches(client.test, client.training.batch_size):
            exchange(half(images), labels)
    return RecordDict({messages.METRICS: MetricRecord({messages.EXAMPLES: len(client.test)})})


def _prepare(content: RecordDict, site_file: str | None, own: Samples | None = None) -> _Client:
    order, role = messages.read_order(content)
    if bool(site_file) == bool(role):
        raise HealSplitError(
            "This node is a site, but the SuperLink was started without its coordinator's file."
            if site_file
            else f"Start this SuperNode with --node-config \"{SITE_KEY}='/path/to/site.toml'\"."
        )
    settings = order.settings
    if role:
        endpoint = Endpoint(role.main_server)
    else:
        site = SiteFile.read(Path(str(site_file)))
        endpoint = Endpoint(site.main_server, Tls.of(site))
        settings = _local_settings(order, site) if own is None else settings
        attack = AttackSettings(attack=site.attack, attack_options=site.attack_options)
        role = Role(main_server=site.main_server, shard=site.partition_id, attack=attack)

    train, test, colluders = _share(order, role, settings) if own is None else (own, own, own)
    template = _built(settings.only(ModelSettings), order.task, settings.seed)
    halves = replace(template, client=copy.deepcopy(template.client))
    if role.attack.attack != "none":  # Only an attack has a use for the server half, and it may change it.
        halves = replace(halves, server=copy.deepcopy(template.server))
    halves.client.load_state_dict(messages.to_weights(content.array_records[messages.ARRAYS]))
    return _Client(
        order,
        halves,
        endpoint,
        train,
        test,
        role.attack,
        colluders,
        role.defense,
        settings.only(
            TrainingSettings, samples_per_round=round_cap(settings.samples_per_round, role.shard, settings)
        ),
        simulated=not site_file,
    )


def _share(order: Order, role: Role, settings: ClientSettings) -> tuple[Samples, Samples, Samples]:
    """This client's training and test samples, and those that it and its colluders hold together."""
    dataset = load_dataset(settings)
    if dataset.task != order.task:
        raise HealSplitError(f"This site reads its data as {dataset.task}, but the run needs {order.task}.")
    shards = _shards(dataset, settings.only(DataSettings))
    if not len(shards[role.shard]):
        raise HealSplitError("This client has no training samples.")
    return (
        dataset.subset(shards[role.shard], contrast=settings.odd_site.contrast if role.shard == 0 else 1),
        dataset.subset(dataset.test[role.shard :: settings.clients]),
        dataset.subset(np.concatenate([shards[shard] for shard in role.colluders or [role.shard]])),
    )


# A Ray worker plays many clients of one run. It builds the model, and deals the samples, once.
_built = lru_cache(maxsize=1)(build_halves)


@lru_cache(maxsize=1)
def _shards(dataset: Dataset, settings: DataSettings) -> list[np.ndarray]:
    return partition(dataset, settings).clients


def _local_settings(order: Order, site: SiteFile) -> ClientSettings:
    """A site chooses its own files. The classes and the image shape are the federation's."""
    return order.settings.only(
        ClientSettings,
        dataset=site.dataset or order.settings.dataset,
        data_dir=str(site.data_dir or ""),
        classes=order.task.classes,
        image_size=order.task.size,
        channels=order.task.channels,
        clients=site.num_partitions,
        partition=order.settings.partition if site.num_partitions > 1 else "iid",
        odd_site=OddSite(),
        root_samples=0,
    )


def _campaign(client: _Client, seed: int) -> Campaign | None:
    order = client.order
    if not (attacks := build_attacks(client.attack, order.task)):
        return None
    if not client.simulated and any(attack.omniscient for attack in attacks):
        raise HealSplitError(f"{client.attack.attack} must see the honest updates, so it needs a simulation.")
    start = {name: value.clone() for name, value in client.halves.client.state_dict().items()}
    context = AttackContext(
        order.round,
        order.task,
        order.settings,
        client.defense,
        client.halves,
        start,
        client.colluders,
        generator(seed, "attack"),
        derive_seed(order.settings.seed, "colluders"),
    )
    return Campaign(attacks, context, client=order.client, samples=len(client.train))
