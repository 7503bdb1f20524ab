"""The samples that a client holds."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from healsplit_flwr.config import ClientSettings
from healsplit_flwr.config.groups import Columns, DataSettings, OddSite
from healsplit_flwr.config.hosts import SiteFile
from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.data.partitions import held_out_share, partition
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.plugins import absolute_reference
from healsplit_flwr.transport.messages import Order, Role
from healsplit_flwr.types import Samples, Task


@dataclass(frozen=True)
class LocalData:
    train: Samples
    held_out: Samples
    """Its validation samples, and then its test samples."""
    validation: int
    colluders: Samples
    """What it and its colluders hold together."""


def load_local_data(task: Task, role: Role, settings: ClientSettings) -> LocalData:
    loaded = load_dataset(settings)
    rows = _shards(loaded, settings.only(DataSettings))
    if not len(rows[role.shard]):
        raise HealSplitError("This client has no training samples.")
    dataset = loaded.for_task(task)
    validation, test = (
        held_out_share(dataset, part, role.shard, settings) for part in (dataset.validation, dataset.test)
    )
    return LocalData(
        dataset.subset(rows[role.shard], contrast=settings.odd_site.contrast if role.shard == 0 else 1),
        dataset.subset(np.concatenate([validation, test])),
        len(validation),
        dataset.subset(np.concatenate([rows[shard] for shard in role.colluders or [role.shard]])),
    )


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
