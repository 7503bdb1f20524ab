"""Who holds which training samples in a simulated federation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.data.lots import Lots, lots_for
from healsplit_flwr.data.source import first_few
from healsplit_flwr.errors import HealSplitError, unknown_name


@dataclass(frozen=True, eq=False)
class Partition:
    """Indices into the data set, in the order of its training samples. Each is in exactly one array."""

    clients: list[np.ndarray]
    root: np.ndarray
    """The server's own clean samples."""
    names: tuple[str, ...]
    """The clients' names: their sites, for the partition by site."""


def partition(dataset: Dataset, settings: DataSettings) -> Partition:
    """Deal the training samples to the clients, then move the server's root samples out of their shards."""
    train, settings = dataset.train, settings.only(DataSettings, clients=count_clients(dataset, settings))
    if settings.clients + settings.root_samples > len(train):
        root = f" and {settings.root_samples:,} root-samples for the server" if settings.root_samples else ""
        raise HealSplitError(
            f"There are only {len(train):,} training samples for {settings.clients:,} clients{root}. "
            f"Lower clients{' or root-samples' if root else ''}, or add data."
        )
    if settings.odd_site.size != 1 and settings.partition != "iid":
        raise HealSplitError(
            f"odd-site.size needs the partition iid; {settings.partition} sets the sizes itself."
        )
    if settings.odd_site.contrast != 1 and dataset.task.kind != "image":
        raise HealSplitError("odd-site.contrast is for images.")
    owners = _RULES[settings.partition](dataset, settings, lots_for(dataset, settings.seed, "partition"))
    if name := settings.odd_site.sole_class:
        if name not in dataset.task.classes:
            raise unknown_name("odd-site.sole-class", name, dataset.task.classes)
        owners[dataset.labels[train] == dataset.task.classes.index(name)] = 0
    in_root = _choose_root(dataset, settings)
    owners, dealt = owners[~in_root], train[~in_root]
    ends = np.bincount(owners, minlength=settings.clients).cumsum()
    clients = np.split(dealt[owners.argsort(kind="stable")], ends[:-1])
    width = len(str(settings.clients - 1))
    numbered = tuple(f"client-{number:0{width}}" for number in range(settings.clients))
    return Partition(
        clients, train[in_root], _site_names(dataset) if settings.partition == "site" else numbered
    )


def count_clients(dataset: Dataset, settings: DataSettings) -> int:
    """The partition by site has as many as there are sites, unless the user has asked for a number."""
    asked = settings.partition != "site" or settings.clients != DataSettings().clients
    return settings.clients if asked else len(_site_names(dataset)) or settings.clients


def held_out_share(dataset: Dataset, indices: np.ndarray, shard: int, settings: DataSettings) -> np.ndarray:
    """A client's part of the test or validation samples: its site's own, and an even share of the rest."""
    names = _site_names(dataset) if settings.partition == "site" else ()
    sites, clients = dataset.sites[indices], count_clients(dataset, settings)
    own = indices[sites == names[shard]] if names else indices[:0]
    return np.concatenate([own, indices[~np.isin(sites, names)][shard::clients]])


def _iid(dataset: Dataset, settings: DataSettings, lots: Lots) -> np.ndarray:
    return lots.deal(settings.clients, settings.odd_site.size)


def round_cap(cap: int, shard: int, settings: DataSettings) -> int:
    """`samples-per-round` holds for the largest client. Scaling it for the rest keeps their sizes apart."""
    size = settings.odd_site.size
    return math.ceil(cap * (size if shard == 0 else 1) / max(size, 1))


def _biased(dataset: Dataset, settings: DataSettings, lots: Lots) -> np.ndarray:
    """A sample joins its class's group with probability q, else any other. q = 1 / classes is IID."""
    labels, classes = dataset.labels[dataset.train], len(dataset.task.classes)
    elsewhere = (labels + lots.integers(1, classes)) % classes
    groups = np.where(lots.random() < settings.q, labels, elsewhere)
    if settings.clients <= classes:
        return groups % settings.clients
    members = np.bincount(np.arange(settings.clients) % classes)
    return groups + classes * lots.integers(0, members[groups])


def _dirichlet(dataset: Dataset, settings: DataSettings, lots: Lots) -> np.ndarray:
    """One draw per class. Drawing again until no client is empty might never end for a small alpha."""
    labels = dataset.labels[dataset.train]
    # Past these bounds the shares no longer change, but the sampler's arithmetic breaks down.
    alphas = np.full(settings.clients, np.clip(settings.alpha, 1e-9, 1e9))
    owners = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        owners[rows] = lots.choice(rows, lots.rng.dirichlet(alphas))
    return owners


def _by_site(dataset: Dataset, settings: DataSettings, lots: Lots) -> np.ndarray:
    names, sites = _site_names(dataset), dataset.sites[dataset.train]
    if not names:
        raise HealSplitError(
            f"The partition 'site' needs sites, and this {settings.dataset} data names none. They come from "
            "folders site/class/, a file's column 'site', or the column 'dataset' of "
            "HAM10000's metadata from Dataverse."
        )
    if blank := np.count_nonzero(sites == ""):
        raise HealSplitError(f"No site is given for {blank:,} of the training samples. Fill in that column.")
    if len(names) != settings.clients:
        raise HealSplitError(
            f"The partition 'site' makes one client of each site ({first_few(names, 20)}), "
            f"but clients is {settings.clients}. Set clients to {len(names)}."
        )
    return np.searchsorted(names, sites)


def _site_names(dataset: Dataset) -> tuple[str, ...]:
    return tuple(name for name in np.unique(dataset.sites[dataset.train]).tolist() if name)


def _choose_root(dataset: Dataset, settings: DataSettings) -> np.ndarray:
    """Mark samples from each class in turn, leaving the clients half of a rare class where that can be."""
    labels, lots = dataset.labels[dataset.train], lots_for(dataset, settings.seed, "root")
    turn = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        turn[rows] = lots.ranks(rows)
    past_half = turn >= np.bincount(labels)[labels] // 2
    chosen = np.zeros(len(labels), bool)
    chosen[np.lexsort((lots.random(), turn, past_half))[: settings.root_samples]] = True
    return chosen


_RULES: dict[str, Callable[[Dataset, DataSettings, Lots], np.ndarray]] = {
    "iid": _iid,
    "q": _biased,
    "dirichlet": _dirichlet,
    "site": _by_site,
}
"""Each returns the client of every training sample."""


def untrained_classes(dataset: Dataset, shards: Sequence[np.ndarray]) -> list[str]:
    """Say which classes no client trains on, if any."""
    held = np.bincount(dataset.labels[np.concatenate(shards)], minlength=len(dataset.task.classes))
    if not (
        names := [repr(name) for name, count in zip(dataset.task.classes, held, strict=True) if not count]
    ):
        return []
    return [
        f"No client has a training sample of {first_few(names, 20)}, so the model cannot learn that. Add "
        "samples, correct a misspelled label or folder, or remove the class."
    ]
