"""From a message and a site's file to a client that is ready to work."""

import copy
import json
import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial

import torch
from flwr.app import RecordDict
from torch import Tensor

from healsplit_flwr.attacks import AttackContext
from healsplit_flwr.attacks.hooks import AttackHooks
from healsplit_flwr.attacks.registry import build_attacks
from healsplit_flwr.config import AttackSettings, ModelSettings, TrainingSettings
from healsplit_flwr.config.groups import Columns
from healsplit_flwr.config.hosts import SITE_KEY, SiteFile
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.data.partitions import round_cap
from healsplit_flwr.errors import HealSplitError, printable
from healsplit_flwr.models import Halves, build_halves
from healsplit_flwr.models.hub.files import find_folder, is_pretrained, read_config
from healsplit_flwr.site.gate import Gate
from healsplit_flwr.site.local_data import LocalData, load_local_data, local_settings, with_columns
from healsplit_flwr.support.seeds import derive_seed, generator
from healsplit_flwr.transport import messages, stream
from healsplit_flwr.transport.channel import Endpoint, Tls
from healsplit_flwr.transport.codec import encode
from healsplit_flwr.transport.deposit import deposit, parcel_size
from healsplit_flwr.transport.messages import Order, Role
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Keyed, Samples, Weights

log = logging.getLogger("flwr")
_built = lru_cache(maxsize=2)(build_halves)  # A Ray worker plays many clients, attackers too.
NO_SITE_FILE = f"Start this SuperNode with --node-config \"{SITE_KEY}='/path/to/site.toml'\"."


@dataclass
class Trained:
    """What a round of training leaves for the reply."""

    samples: int = 0
    weights: Weights = field(default_factory=dict)
    waited: float = 0.0
    poison: dict[int, int] = field(default_factory=dict)
    """The position and the label of each sample that an attack changed."""


@dataclass(frozen=True)
class _Rekeyed:
    samples: Samples
    keys: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.keys)

    def batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.samples.batch(rows)


@dataclass(frozen=True)
class Client:
    order: Order
    role: Role
    endpoint: Endpoint
    data: LocalData
    model: ModelSettings
    training: TrainingSettings
    weights: Weights
    gate: Gate
    columns: Columns = field(default_factory=Columns)

    @property
    def site(self) -> SiteFile | None:
        return self.gate.site

    @property
    def simulated(self) -> bool:
        return self.site is None

    @cached_property
    def halves(self) -> Halves:
        # Only an attack has a use for the server half. It may change it, and knows what is public of it.
        attacks = self.role.attack.attack != "none"
        template = _built(self.model, self.order.task, self.order.settings.seed, pretrained=attacks)
        halves = (
            copy.deepcopy(template) if attacks else replace(template, client=copy.deepcopy(template.client))
        )
        halves.client.load_state_dict(self.weights)
        return halves

    def call(self) -> AbstractContextManager[stream.Call]:
        return self.gate.call(self.endpoint, self.order)

    def deposit(
        self,
        samples: Keyed,
        *,
        draws: int = 0,
        seed: int = 0,
        validation: int = 0,
        held_out: Keyed | None = None,
        sketches: Tensor | None = None,
    ) -> None:
        settings = self.training
        parcel = parcel_size(
            samples.batch(torch.zeros(2, dtype=torch.int64))[0][0].nbytes, settings.batch_size
        )
        with self.call() as ask:
            send = partial(deposit, ask, parcel=parcel, wire_bits=settings.wire_bits)
            send(self._rekeyed(samples), draws=draws, seed=seed, validation=validation)
            if held_out:
                send(self._rekeyed(held_out), validation=self.data.validation)
            if sketches is not None:
                sketches, copies = self.gate.sketches(sketches)
                for rows in torch.arange(len(sketches)).split(parcel):
                    scores = None if copies is None else encode(copies[rows])
                    ask.post(pb.Batch(sketches=encode(sketches[rows]), copies=scores))

    def _rekeyed(self, samples: Keyed) -> Keyed:
        return _Rekeyed(samples, self.gate.keyed(samples.keys), samples.labels)

    def attack_hooks(self, seed: int) -> AttackHooks | None:
        order, settings = self.order, self.role.attack
        if not (attacks := build_attacks(settings, order.task)):
            return None
        if self.site and any(attack.omniscient for attack in attacks):
            raise HealSplitError(f"{settings.attack} must see the honest updates, so it needs a simulation.")
        context = AttackContext(
            order.round,
            order.task,
            order.settings,
            self.role.defense,
            self.halves,
            {name: value.clone() for name, value in self.halves.client.state_dict().items()},
            self.data.colluders,
            generator(seed, "attack"),
            derive_seed(order.settings.seed, "colluders"),
        )
        return AttackHooks(attacks, context, client=order.client, samples=len(self.data.train))


@contextmanager
def errors_kept_local(site: SiteFile | None) -> Iterator[None]:
    """Flower sends an error to the coordinator, and one about a site's data may name its files."""
    try:
        yield
    except Exception as error:
        if site is None:
            raise
        log.error("%s", error, exc_info=not isinstance(error, HealSplitError))
        raise HealSplitError(
            "This site cannot read its data or write its findings. Its own log says why."
        ) from None


def prepare(content: RecordDict, gate: Gate, own: Samples | None = None, *, sums: bool = False) -> Client:
    """`sums` says whether the job is one of a run on sums. No other job reads the data in such a run."""
    (order, role), site = messages.read_order(content), gate.site
    if bool(site) == bool(role):
        raise HealSplitError(
            "This node is a site, but the SuperLink was started without its coordinator's file."
            if site
            else NO_SITE_FILE
        )
    gate.require(gate.consider(content))
    if order.settings.sends_sums != sums:
        raise HealSplitError(f"This message has no place in a run with release = {order.settings.release}.")
    settings, model = order.settings, order.settings.only(ModelSettings)
    if role:
        endpoint = Endpoint(role.main_server, lasting=True)
    else:
        assert site
        endpoint = Endpoint(site.main_server, Tls.of(site))
        settings = local_settings(order, site) if own is None else settings
        model = _own_model(order, site)
        attack = AttackSettings(attack=site.attack, attack_options=site.attack_options)
        role = Role(main_server=site.main_server, shard=site.partition_id, attack=attack)
    with errors_kept_local(site):
        if own is None:
            settings = with_columns(settings, site.allow.columns if site else None)
            data = load_local_data(order.task, role, settings, messages.read_run(content), gate)
        else:
            data = LocalData(own, own, 0, own)
        if site and own is None and order.round == 1 and order.task.layout and not sums:
            for warning in kind_of(order.task).review(load_dataset(settings).values, inherited=False):
                log.warning("%s", printable(warning))
    cap = round_cap(settings.samples_per_round, role.shard, settings)
    training = settings.only(TrainingSettings, samples_per_round=cap)
    weights = messages.to_weights(content.array_records[messages.ARRAYS])
    return Client(order, role, endpoint, data, model, training, weights, gate, settings.columns)


def _own_model(order: Order, site: SiteFile) -> ModelSettings:
    """An order describes a pretrained model's layers too, and other ones could reveal far more."""
    model, backbone = order.settings.only(ModelSettings), order.task.backbone
    if is_pretrained(model.model) != bool(backbone):
        raise HealSplitError(f"The order's network is not {model.model}.")
    if backbone and site.model_dir:
        model = model.only(ModelSettings, model=str(site.model_dir))
    if backbone and _layers(read_config(find_folder(model.model))) != _layers(json.loads(backbone.config)):
        raise HealSplitError(
            f"The layers of {order.settings.model} here are not the run's. "
            "Name a copy of the folder backbone/ from the run's folder in model-dir."
        )
    return model


def _layers(config: dict[str, object]) -> dict[str, object]:
    return {
        key: value for key, value in config.items() if key not in ("transformers_version", "_name_or_path")
    }
