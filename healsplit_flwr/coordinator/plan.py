"""Everything that can be checked before a process starts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import torch

from healsplit_flwr.aggregation.guard import MIN_CLIENTS
from healsplit_flwr.attacks import Attack
from healsplit_flwr.attacks.registry import build_attacks, find_attacks
from healsplit_flwr.config import Settings
from healsplit_flwr.data import Dataset, Subset, describe_task, load_dataset, partition
from healsplit_flwr.data.registry import find_source
from healsplit_flwr.data.root import load_root
from healsplit_flwr.errors import HealSplitError, unknown_name
from healsplit_flwr.models import MODELS, Halves, build_halves
from healsplit_flwr.strategy import Federation, SplitStrategy
from healsplit_flwr.strategy.registry import choose_strategy
from healsplit_flwr.strategy.root import check_root
from healsplit_flwr.support.compute import find_device
from healsplit_flwr.support.plugins import is_reference, load_reference
from healsplit_flwr.support.seeds import derive_seed, generator
from healsplit_flwr.types import Samples, Task


@dataclass(frozen=True)
class Cast:
    """The simulated clients and who among them attacks. No strategy but `oracle` gets to see it."""

    shards: dict[str, int]
    attackers: tuple[str, ...]
    attacks: list[Attack]
    colluders: Samples

    def active(self, server_round: int) -> tuple[str, ...]:
        return self.attackers if any(server_round >= attack.start for attack in self.attacks) else ()


@dataclass(frozen=True)
class Plan:
    settings: Settings
    task: Task
    halves: Halves
    new_strategy: Callable[[Federation], SplitStrategy]
    dataset: Dataset | None
    """None when a deployment's coordinator holds no data."""
    root: Samples | None
    cast: Cast | None
    warnings: list[str]


def check_names(settings: Settings) -> None:
    """Refuse an unknown name or a bad option without reading any data."""
    find_source(settings.dataset)
    find_device(settings.device)
    find_attacks(settings)
    choose_strategy(settings, clients=settings.clients, attackers=lambda _: ())
    if is_reference(settings.model):
        load_reference(settings.model)
    elif settings.model not in MODELS:
        raise unknown_name("model", settings.model, MODELS)


def check_cells(cells: Iterable[Settings]) -> None:
    """Check a sweep's names, attacks and data, and fetch and decode each data set once."""
    loaded: dict[tuple[str, str, int, int], Dataset] = {}
    for settings in cells:
        check_names(settings)
        if (
            key := (settings.dataset, settings.data_dir, settings.image_size, settings.channels)
        ) not in loaded:
            loaded[key] = load_dataset(settings.for_clients(), progress=True)
        build_attacks(settings, loaded[key].task)
    for (one, first), (other, second) in combinations(loaded.items(), 2):
        if {one[0], other[0]} == {"mnist", "fashion-mnist"} and np.array_equal(first.labels, second.labels):
            raise HealSplitError(
                "mnist and fashion-mnist would read the same files. Use MNIST/raw and FashionMNIST/raw."
            )


def plan_simulation(settings: Settings, *, progress: bool = False) -> Plan:
    check_names(settings)
    shared = settings.for_clients()
    task = describe_task(shared)
    attacks, halves = build_attacks(settings, task), _initial_halves(settings, task)
    dataset = load_dataset(shared, progress)
    dealt = partition(dataset, shared)
    largest, names = max(map(len, dealt.clients)), dealt.names
    sent = min(largest, settings.samples_per_round or largest) * settings.local_epochs
    settings.limits.require_batch_fits(settings.batch_size, halves.sample_bytes)
    settings.limits.require_round_fits(sent, halves.sample_bytes)
    shards = {name: shard for shard, name in enumerate(names) if len(dealt.clients[shard])}
    warnings = _too_few(settings, len(shards))
    if empty := [name for name in names if name not in shards]:
        warnings.append(
            f"{len(empty)} of the clients got no samples and take no part: {', '.join(empty[:10])}."
        )

    count = settings.attackers_among(len(shards)) if attacks else 0
    if attacks and not count and settings.malicious_ratio:
        warnings.append(f"{settings.malicious_ratio:.0%} of {len(shards)} clients rounds to no attacker.")
    drawn = torch.randperm(len(shards), generator=generator(settings.seed, "attackers"))[:count]
    attackers = tuple(sorted(list(shards)[row] for row in drawn.tolist()))
    held = np.concatenate([np.empty(0), *(dealt.clients[shards[name]] for name in attackers)])
    cast = Cast(shards, attackers, attacks, dataset.subset(held))
    new_strategy = choose_strategy(settings, clients=len(shards), attackers=cast.active)
    root = _root(settings, task, dataset.subset(dealt.root), warnings)
    return Plan(settings, task, halves, new_strategy, dataset, root, cast, warnings)


def plan_deployment(settings: Settings, sites: Sequence[str], *, progress: bool = False) -> Plan:
    if settings.attack != "none":
        raise HealSplitError(
            "In a deployment a site attacks only if its own site.toml says so. Set attack to none."
        )
    new_strategy = choose_strategy(settings, clients=len(sites), attackers=None)
    shared = settings.for_clients()
    task, dataset, root = describe_task(shared), None, None
    if settings.evaluation == "central" or shared.root_samples:
        dataset = load_dataset(shared, progress)
        order = torch.randperm(len(dataset.train), generator=generator(settings.seed, "root"))
        root = dataset.subset(dataset.train[order[: shared.root_samples].numpy()])
    halves, warnings = _initial_halves(settings, task), _too_few(settings, len(sites))
    return Plan(
        settings, task, halves, new_strategy, dataset, _root(settings, task, root, warnings), None, warnings
    )


def _root(settings: Settings, task: Task, drawn: Subset | None, warnings: list[str]) -> Subset | None:
    """The server's own samples: those in `root-dir`, or else those `drawn` from the training data."""
    if not settings.uses_root:
        if settings.root_dir and settings.strategy.startswith("healsplit"):
            warnings.append("root-dir is not used, because defense.trust is not root.")
        return None
    root = load_root(Path(settings.root_dir), task) if settings.root_dir else drawn
    assert root is not None
    if settings.strategy.startswith("healsplit"):
        warnings += check_root(torch.from_numpy(root.labels), task)
    return root.detached()


def _initial_halves(settings: Settings, task: Task) -> Halves:
    return build_halves(settings, task, derive_seed(settings.seed, "initial weights"))


def _too_few(settings: Settings, clients: int) -> list[str]:
    if settings.strategy.startswith("healsplit") and settings.participants(clients) < MIN_CLIENTS:
        return [f"The defense needs {MIN_CLIENTS} clients in a round. With fewer it only averages."]
    return []
