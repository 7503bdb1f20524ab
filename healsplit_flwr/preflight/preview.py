"""What a run would take from a site. The site's own code prepares it, behind a gate that leads nowhere."""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from flwr.app import RecordDict
from PIL.Image import Image

from healsplit_flwr.config import Settings
from healsplit_flwr.config.groups import Columns
from healsplit_flwr.config.hosts import SiteFile
from healsplit_flwr.coordinator.model import InitialModel, fitted_to_model, prepare_model
from healsplit_flwr.data.dataset import Subset
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.loading import patients
from healsplit_flwr.defense.sums import most_values
from healsplit_flwr.preflight.rebuild import rebuild
from healsplit_flwr.privacy.ledger import charged
from healsplit_flwr.site import work
from healsplit_flwr.site.client import Client, prepare
from healsplit_flwr.site.forecast import forecast, is_audited
from healsplit_flwr.site.gate import LAYOUT, NOISED, Gate
from healsplit_flwr.site.policy import SMASHED, Objection
from healsplit_flwr.strategy.sums import obstacle, require_summable
from healsplit_flwr.support.compute import find_device
from healsplit_flwr.support.plugins import absolute_reference
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.transport import messages
from healsplit_flwr.types import Task

_SHOWN, _CANDIDATES = 4, 256
_NO_TASK = Task((), 0, 0, (), ())
Shown = Image | str


@dataclass
class Preview:
    site: SiteFile
    refusals: list[Objection]
    sums: bool = False
    """Whether the run would take only noised sums."""
    bytes: Counter[str] = field(default_factory=Counter)
    """Under the names of the site's log. Empty if nothing could be worked out without leave."""
    samples: int = 0
    """Or patients, under sums."""
    charged: float = 0
    """The epsilon of the site's earlier runs."""
    scored: bool = False
    layout: dict[str, Any] = field(default_factory=dict)
    pairs: list[tuple[Shown, Shown]] = field(default_factory=list)
    """Some of the site's samples, each with what a server could make of it."""
    inverted: bool = True
    """Otherwise the server's guess is the most similar of the site's other samples."""


def preview(site_file: Path, settings: Settings) -> Preview:
    site = (gate := Gate(str(site_file))).site
    assert site
    settings = _settled(settings, site)
    refusals = gate.consider(_order(settings, site, _NO_TASK))
    found = Preview(site, refusals, settings.sends_sums, scored=settings.evaluation == "federated")
    if set(refusals) - {SMASHED}:
        return found
    gate.site = site.model_copy(update={"release": "smashed-data"})

    def describe(fitted: Settings, task: Task) -> list[Any]:
        reply = work.describe(
            _order(settings.model_copy(update={"release": "smashed-data"}), site, task), gate
        )
        found.layout = json.loads(text := str(reply.config_records[messages.SUMMARY]["json"]))
        found.bytes[LAYOUT] = len(text)
        return [found.layout]

    start = prepare_model(fitted_to_model(_with_own_files(settings, site)), describe)
    client = prepare(_order(settings, site, start.task, start), gate, sums=found.sums)
    if found.sums:
        values = most_values(len(start.task.classes), start.halves.cut_shape[0])
        found.bytes, own = Counter({NOISED: values * torch.float32.itemsize}), client.data.train
        assert isinstance(own, Subset)
        found.samples, found.charged = len({*patients(own.dataset, own.indices)}), sum(charged(gate.ledger))
        return found
    found.bytes += forecast(client, settings, start.halves.cut_shape)
    everything = settings.evaluation == "federated" or is_audited(settings)
    found.samples = len(client.data.train) + len(client.data.held_out) * everything
    _look_through(found, client, start)
    return found


def _settled(settings: Settings, site: SiteFile) -> Settings:
    """What the coordinator would choose, if the other sites allowed as much as this one."""
    if settings.release == "auto":
        on_sums = settings.only(Settings, release="sums")
        if site.release == "sums" and not obstacle(on_sums):
            return on_sums
    require_summable(settings)
    return settings


def _with_own_files(settings: Settings, site: SiteFile) -> Settings:
    """The site's data and model stand in for the coordinator's."""
    return settings.only(
        Settings,
        dataset=absolute_reference(site.dataset) or settings.dataset,
        data_dir=str(site.data_dir or ""),
        columns=settings.columns if site.columns == Columns() else site.columns,
        model=str(site.model_dir) if site.model_dir and "/" in settings.model else settings.model,
        labels=site.labels,
        corrections="",
    )


def _order(settings: Settings, site: SiteFile, task: Task, start: InitialModel | None = None) -> RecordDict:
    order = messages.Order(
        round=1,
        client=site.name,
        token="",
        timeout=1,
        proximal_mu=0,
        settings=settings.for_clients(),
        task=task,
    )
    if start:
        shared = start.settings.for_clients()
        order.settings = shared.model_copy(update={"model": settings.model} if task.backbone else {})
        order.mode, order.frozen = start.mode.name, start.mode.digest
    weights = start.halves.client.state_dict() if start else {}
    messages.attach(content := RecordDict({messages.ARRAYS: messages.to_record(weights)}), order)
    return content


def _look_through(found: Preview, client: Client, start: InitialModel) -> None:
    own, kind = client.data.train, kind_of(start.task)
    assert isinstance(own, Subset)
    drawn = torch.randperm(len(own), generator=generator("preview"))[:_CANDIDATES]
    samples, shown = own.dataset.subset(own.indices[drawn.numpy()]), torch.arange(min(_SHOWN, len(drawn)))
    inputs = samples.batch(shown)[0]
    # A whole encoder's vector yields to a trained decoder, and not to a search that a site can afford.
    found.inverted = inputs.is_floating_point() and not start.mode.held
    with torch.no_grad():
        half = start.halves.client.eval()
        if found.inverted:
            guesses = rebuild(half, half(inputs), start.task)
        else:
            encoded = start.mode.inputs(samples, find_device(start.settings.device), progress=True)
            smashed = start.mode.front(encoded.batch(torch.arange(len(samples)))[0]).flatten(1)
            distances = torch.cdist(smashed[shown], smashed)
            distances[shown, shown] = torch.inf
            guesses = samples.stored(distances.argmin(1))
    pairs = zip(samples.stored(shown).numpy(), guesses.numpy(), strict=True)
    found.pairs = [(kind.show(sample), kind.show(guess)) for sample, guess in pairs]
