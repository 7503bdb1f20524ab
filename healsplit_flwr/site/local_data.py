"""The samples that a client holds."""

import hashlib
import logging
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from healsplit_flwr.config import ClientSettings
from healsplit_flwr.config.groups import Columns, DataSettings, OddSite
from healsplit_flwr.config.hosts import Allowed, SiteFile
from healsplit_flwr.data.dataset import Dataset, Subset
from healsplit_flwr.data.frames import column_name
from healsplit_flwr.data.kinds.noised_layout import with_gaps_for_misfits
from healsplit_flwr.data.ledger import Ledger
from healsplit_flwr.data.loading import load_dataset, load_separately
from healsplit_flwr.data.partitions import held_out_share, partition
from healsplit_flwr.data.readers.rows import column_names, roles_of
from healsplit_flwr.data.source import first_few
from healsplit_flwr.errors import HealSplitError, printable
from healsplit_flwr.site.gate import Gate
from healsplit_flwr.support.plugins import absolute_reference
from healsplit_flwr.transport.messages import Order, Role, Run
from healsplit_flwr.types import Samples, Task

log = logging.getLogger("flwr")
_LEDGERS = "samples"


@dataclass(frozen=True)
class LocalData:
    train: Samples
    held_out: Samples
    """Its validation samples, and then its test samples."""
    validation: int
    colluders: Samples
    """What it and its colluders hold together."""
    changed: bool = False
    """Whether a deployed site's data is no longer what the run began with."""

    @property
    def everything(self) -> Subset:
        """What an audit judges: the training samples, and then the held-out ones."""
        assert isinstance(self.train, Subset) and isinstance(self.held_out, Subset)
        return self.train.dataset.subset(np.concatenate([self.train.indices, self.held_out.indices]))


def load_local_data(task: Task, role: Role, settings: ClientSettings, run: Run, gate: Gate) -> LocalData:
    if gate.site and settings.sends_sums:
        return _for_sums(task, role, settings)
    loaded, site_file, allow = load_dataset(settings), gate.file, gate.site.allow if gate.site else Allowed()
    if run.digest and run.digest != loaded.digest:
        raise HealSplitError("The data has changed while the run was under way. Resume the run.")
    ledger = _follow(loaded, run, role, site_file) if site_file and run.id and loaded.identity else None
    rows = _shards(loaded, settings.only(DataSettings))
    dataset = loaded.for_task(task)
    if len(unscored := ledger.unscored(loaded) if ledger else run.unscored):
        dataset = dataset.without(unscored)
    validation, test = (
        held_out_share(dataset, part, role.shard, settings) for part in (dataset.validation, dataset.test)
    )
    train = rows[role.shard]
    if allow.samples:
        own = np.concatenate([train, validation, test])
        chosen = own[gate.admit(map(dataset.name, own.tolist()), allow.samples)]
        train, validation, test = (part[np.isin(part, chosen)] for part in (train, validation, test))
    if not len(train):
        raise HealSplitError("This client has no training samples.")
    return LocalData(
        dataset.subset(train, contrast=settings.odd_site.contrast if role.shard == 0 else 1),
        dataset.subset(np.concatenate([validation, test])),
        len(validation),
        dataset.subset(np.concatenate([rows[shard] for shard in role.colluders] or [train])),
        bool(ledger and ledger.changed),
    )


def _for_sums(task: Task, role: Role, settings: ClientSettings) -> LocalData:
    """No sample decides whether another is used, and no number of samples is too small."""
    loaded = load_separately(settings) if _reads_separately(settings) else load_dataset(settings)
    _tell_owner(loaded)
    dataset = loaded.for_task(with_gaps_for_misfits(task))
    rows = _shards(loaded, settings.only(DataSettings))[role.shard] if settings.clients > 1 else loaded.train
    validation, test = (
        held_out_share(dataset, part, role.shard, settings) for part in (dataset.validation, dataset.test)
    )
    train = dataset.subset(rows)
    return LocalData(train, dataset.subset(np.concatenate([validation, test])), len(validation), train)


def _reads_separately(settings: ClientSettings) -> bool:
    """A rehearsal deals out the coordinator's own file, and must hold out what the run is scored on."""
    return settings.sends_sums and settings.clients == 1


@lru_cache(maxsize=1)  # Once for each reading.
def _tell_owner(dataset: Dataset) -> None:
    skipped = [f"Left out, as unreadable: {first_few(dataset.skipped, 20)}."] if dataset.skipped else []
    empty = [] if len(dataset.train) else ["This site has no training samples, and sends only noise."]
    for note in (*dataset.notes, *skipped, *empty):
        log.warning("%s", printable(note))


def with_columns(settings: ClientSettings, allowed: tuple[str, ...] | None) -> ClientSettings:
    """The others are not even read: a row's split and place follow from its values, and betray them."""
    if allowed is None or settings.dataset != "table":
        return settings
    names, chosen = {*map(column_name, allowed)}, settings.columns
    lists = {
        key: tuple(name for name in value if column_name(name) in names)
        for key, value in chosen
        if isinstance(value, tuple)
    }
    settings = settings.only(ClientSettings, columns=chosen.only(Columns, **lists))
    names |= {name for role, name in roles_of(chosen).items() if role != "text"}
    lists["ignore"] += tuple(
        sorted({*column_names(settings, separately=_reads_separately(settings))} - names)
    )
    return settings.only(ClientSettings, columns=chosen.only(Columns, **lists))


def _follow(dataset: Dataset, run: Run, role: Role, site_file: Path) -> Ledger:
    """A site reads its data anew for every message, and keeps its ledger of each run on its own disk."""
    name = hashlib.sha256(repr((run.id, site_file.name, role.shard)).encode()).hexdigest()[:32]
    stored = Ledger.read(path := site_file.parent / _LEDGERS / f"{name}.json")
    ledger = stored.after(dataset) if stored else Ledger.begin(dataset)
    if ledger is not stored:
        if ledger.changed:
            log.warning("%s", ledger.warning)
        try:
            ledger.write(path)
        except HealSplitError as error:  # A site whose folder is read-only can still train.
            log.warning("%s Until then, a change of this site's data may go unnoticed.", error)
    return ledger


def local_settings(order: Order, site: SiteFile) -> ClientSettings:
    """A site chooses its own files. The classes and the image shape are the federation's."""
    images = order.task.kind == "image"
    return order.settings.only(
        ClientSettings,
        columns=order.settings.columns if site.columns == Columns() else site.columns,
        dataset=absolute_reference(site.dataset) or order.settings.dataset,
        data_dir=str(site.data_dir or ""),
        corrections=str(site.corrections or ""),
        classes=order.task.classes,
        labels=site.labels,
        image_size=order.task.size if images else 0,
        channels=order.task.channels if images else 0,
        clients=site.num_partitions,
        partition=order.settings.partition if site.num_partitions > 1 else "iid",
        odd_site=OddSite(),
        root_samples=0,
    )


@lru_cache(maxsize=1)  # A Ray worker plays many clients of one run.
def _shards(dataset: Dataset, settings: DataSettings) -> list[np.ndarray]:
    return partition(dataset, settings).clients
