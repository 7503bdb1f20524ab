"""Which samples each site trained on and held out: in a simulation, or at one deployed site."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from healsplit_flwr.config import ClientSettings, Settings
from healsplit_flwr.config.hosts import SiteFile
from healsplit_flwr.coordinator.plan import plan_simulation
from healsplit_flwr.data.dataset import Dataset, Subset
from healsplit_flwr.data.ledger import Ledger
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.data.partitions import held_out_share, partition
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.runs.folder import LEDGER, RunFolder
from healsplit_flwr.site.gate import Gate
from healsplit_flwr.site.local_data import load_local_data, local_settings, with_columns
from healsplit_flwr.site.policy import CODE, objections
from healsplit_flwr.transport.messages import Order, Role, Run
from healsplit_flwr.types import Task

_CHANGED = "The data has changed since the run began. Only samples that were held out all along are scored."


@dataclass(frozen=True)
class Share:
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class Holdings:
    dataset: Dataset
    shared: Subset
    """Each held-out row as the run read it, without the columns that a site keeps from the federation."""
    sites: dict[str, Share]
    notes: list[str]


def of_simulation(folder: RunFolder, task: Task) -> Holdings:
    if folder.deployed:
        raise HealSplitError(
            f"{folder.path} is a deployment's run, and its sites keep their data. Each gets its own row from "
            "a copy of the run, with --site and its site.toml."
        )
    plan, notes = plan_simulation(folder.settings(), progress=True), []
    assert plan.dataset and plan.population
    if plan.task.classes != task.classes:
        raise HealSplitError("The data no longer has the classes that the model was trained on. Restore it.")
    dataset = plan.dataset
    if dataset.identity and (stored := Ledger.read(folder.path / LEDGER)):
        ledger = stored.after(dataset)
        dataset, notes = dataset.without(ledger.unscored(dataset)), [_CHANGED] * ledger.changed
    elif dataset.identity:
        notes.append("This run has no record of its samples. If the data has changed, joint scores too well.")
    if plan.population.attackers:
        notes.append("Only the joint model was attacked. The others learn from the samples as they are.")
    if plan.settings.partition != "site":
        notes.append(
            "The sites were dealt at random, so each is tested on an even share of all test samples."
        )
    parts, sites = (dataset.validation, dataset.test), {}
    for name, shard in plan.population.shards.items():
        held_out = (held_out_share(dataset, part, shard, plan.settings) for part in parts)
        sites[name] = Share(plan.population.holdings[name], *held_out)
    return Holdings(dataset, dataset.whole(), sites, notes)


def require_own_code(site_file: Path, settings: Settings, stored_model: str) -> None:
    """The run's files come from the coordinator, so like an order they may name no code of their own."""
    site = SiteFile.read(site_file)
    for model in (settings.model, stored_model):
        for objection in objections(site, settings.for_clients().model_copy(update={"model": model})):
            if objection.what.startswith(CODE):
                raise HealSplitError(
                    f"This site refuses {objection.what}. This line would allow it: {objection.line}"
                )


def of_site(folder: RunFolder, task: Task, site_file: Path) -> Holdings:
    """The site reads its data as it did for the run. It opens no connection."""
    site = (gate := Gate(str(site_file))).site
    assert site
    told = folder.settings().for_clients()
    order = Order(round=0, client=site.name, token="", timeout=1, proximal_mu=0, settings=told, task=task)
    settings, role = local_settings(order, site), Role(main_server=site.main_server, shard=site.partition_id)
    data = load_local_data(task, role, with_columns(settings, site.allow.columns), Run(id=folder.id), gate)
    assert isinstance(data.held_out, Subset)
    # Alone, it may also learn from the samples and columns that it keeps from the federation. That reading
    # numbers and splits the rows differently from the run's, so the run's held-out rows are found by name.
    loaded = load_dataset(settings.only(ClientSettings, skip_unreadable=True))
    shared, held = data.held_out.dataset, data.held_out.indices
    known = {shared.name(row): row for row in held.tolist()}
    places = np.array([known.get(loaded.name(row), -1) for row in range(len(loaded.labels))])
    found, ours, theirs = places >= 0, loaded.identity, shared.identity
    if ours and theirs and (ours.labels != theirs.labels[places])[found].any():
        raise HealSplitError(
            "The run read other samples than this comparison would. Keep one sheet in the file."
        )
    own = partition(loaded, settings).clients[role.shard] if settings.clients > 1 else loaded.in_use
    # Each reading leaves its own test rows uncorrected.
    loaded = replace(loaded, labels=np.where(found, shared.labels[places], loaded.labels))
    held_out = (np.flatnonzero(np.isin(places, part)) for part in np.split(held, [data.validation]))
    share = Share(own[~found[own]], *held_out)
    return Holdings(
        loaded.for_task(task), shared.subset(places), {site.name: share}, [_CHANGED] * data.changed
    )
