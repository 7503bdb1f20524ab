"""From a run's settings to its model, data, clients and strategy. Whatever does not fit is refused."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from healsplit_flwr.attacks import Attack
from healsplit_flwr.attacks.registry import build_attacks, check_frozen, check_release
from healsplit_flwr.config import ModelSettings, Settings
from healsplit_flwr.config.attack_names import spelled_out
from healsplit_flwr.config.privacy import Privacy
from healsplit_flwr.config.server import MIN_CLIENTS
from healsplit_flwr.config.settings import Link, is_own_data
from healsplit_flwr.coordinator.model import Describe, InitialModel, fitted_to_model, prepare_model
from healsplit_flwr.coordinator.reading import describe_reading, skipped_warnings
from healsplit_flwr.data.dataset import Dataset, Subset
from healsplit_flwr.data.loading import load_dataset, patients
from healsplit_flwr.data.lots import lots_for
from healsplit_flwr.data.partitions import partition, untrained_classes
from healsplit_flwr.data.registry import find_source
from healsplit_flwr.data.root import load_root
from healsplit_flwr.defense.sums import Forecast
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models import Halves
from healsplit_flwr.models.build import check_model_name
from healsplit_flwr.privacy.ledger import Terms, delta_for
from healsplit_flwr.runs.tensorboard import check_tensorboard
from healsplit_flwr.split.modes import Mode, mode_of
from healsplit_flwr.strategy import Federation, SplitStrategy
from healsplit_flwr.strategy.registry import choose_strategy
from healsplit_flwr.strategy.root import check_root
from healsplit_flwr.strategy.sums import noise_forecast, too_small
from healsplit_flwr.support.compute import find_device
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Samples, Task


@dataclass(frozen=True)
class Population:
    """The simulated clients and who among them attacks. No strategy but `oracle` gets to see it."""

    shards: dict[str, int]
    attackers: tuple[str, ...]
    attacks: list[Attack]
    colluders: Samples
    holdings: dict[str, np.ndarray]
    """Each client's training samples."""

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
    population: Population | None
    warnings: list[str]
    source: ModelSettings
    """The model, as this host finds it."""
    listing: Sequence[str] = ()
    """What was read as what."""

    @property
    def mode(self) -> Mode:
        return mode_of(self.halves, sums=self.settings.sends_sums)

    @property
    def knows_poison(self) -> bool:
        """A benchmark is taken to be clean, and so is a user's data once the user has it attacked."""
        return self.population is not None and (
            not is_own_data(self.settings.dataset) or bool(self.population.attacks)
        )

    @property
    def headline(self) -> str:
        settings, population = self.settings, self.population
        start = f"{settings.strategy} on {settings.dataset} with {settings.model}"
        start += ", from noised sums" * settings.sends_sums
        if population and population.attackers:
            count = f"{len(population.attackers)} of {len(population.shards)}"
            attack = spelled_out(settings.attack)
            return f"{start}: {count} clients attack with {attack}."
        return (
            f"{start}: {len(population.shards)} clients, no attack."
            if population
            else f"{start}: real sites, no attack."
        )

    def encode(self, *, progress: bool = False) -> None:
        """Fill a simulation's cache of features, so that no worker needs to load the frozen half."""
        if self.population and self.dataset:
            self.mode.inputs(self.dataset.whole(), find_device(self.settings.device), progress=progress)


def check_names(settings: Settings) -> None:
    """Refuse an unknown name or a bad option without reading any data."""
    find_source(settings.dataset)
    find_device(settings.device)
    check_release(settings, sums=settings.sends_sums)
    choose_strategy(settings, clients=settings.clients, attackers=lambda _: ())
    check_model_name(settings)
    check_tensorboard(settings)


def plan_simulation(settings: Settings, *, progress: bool = False) -> Plan:
    check_names(settings)
    settings = fitted_to_model(settings)
    start = prepare_model(settings)
    settings, shared = start.settings, start.settings.for_clients()
    task, halves, attacks = start.task, start.halves, build_attacks(settings, start.task)
    if not start.mode.trains_client:
        check_frozen(settings)
    reading = describe_reading(loaded := load_dataset(shared, progress), start)
    dataset = loaded.for_task(task)
    dealt = partition(dataset, shared)
    largest, names = max(map(len, dealt.clients)), dealt.names
    sent = min(largest, settings.samples_per_round or largest) * settings.local_epochs
    settings.limits.require_batch_fits(settings.batch_size, halves.sample_bytes)
    if not settings.sends_sums:
        settings.limits.require_round_fits(
            max(sent, largest) if start.mode.held else sent, halves.sample_bytes
        )
    shards = {name: shard for shard, name in enumerate(names) if len(dealt.clients[shard])}
    warnings = [*dataset.notes, *untrained_classes(dataset, dealt.clients), *_too_few(settings, len(shards))]
    warnings += [*reading.warnings, *skipped_warnings(dataset)]
    if empty := [name for name in names if name not in shards]:
        warnings.append(
            f"{len(empty)} of the clients got no samples and take no part: {', '.join(empty[:10])}."
        )

    if settings.device == "cuda" and not settings.ray.gpu_fraction:
        warnings.append("ray.gpu-fraction is 0, so only the servers use the GPU, and the clients use CPUs.")

    count = settings.attackers_among(len(shards)) if attacks else 0
    if attacks and not count and settings.malicious_ratio:
        warnings.append(f"{settings.malicious_ratio:.0%} of {len(shards)} clients rounds to no attacker.")
    drawn = torch.randperm(len(shards), generator=generator(settings.seed, "attackers"))[:count]
    attackers = tuple(sorted(list(shards)[row] for row in drawn.tolist()))
    held = np.concatenate([np.empty(0), *(dealt.clients[shards[name]] for name in attackers)])
    population = Population(
        shards, attackers, attacks, dataset.subset(held), {n: dealt.clients[s] for n, s in shards.items()}
    )
    new_strategy = choose_strategy(settings, clients=len(shards), attackers=population.active)
    root = _root(settings, task, dataset.subset(dealt.root), warnings)
    if settings.sends_sums:
        warnings += too_small(simulated_noise(start, dataset, dealt.clients))
    return Plan(
        settings,
        task,
        halves,
        new_strategy,
        dataset,
        root,
        population,
        warnings,
        start.source,
        reading.listing,
    )


def simulated_noise(start: InitialModel, dataset: Dataset, shards: Sequence[np.ndarray]) -> Forecast:
    sizes = [len(set(patients(dataset, rows))) for rows in shards if len(rows)]
    terms = [
        Terms(epsilon=start.settings.privacy.epsilon, delta=delta_for(size), size=size) for size in sizes
    ]
    return noise_forecast(start.settings, start.task, start.halves, terms)


def choose_deployed(settings: Settings, sites: Sequence[str]) -> Callable[[Federation], SplitStrategy]:
    check_tensorboard(settings)
    check_model_name(settings)
    find_device(settings.device)
    if settings.attack != "none":
        raise HealSplitError(
            "In a deployment a site attacks only if its own site.toml says so. Set attack to none."
        )
    if settings.link != Link():
        raise HealSplitError("link shapes a simulation. A deployment measures its sites' real links.")
    return choose_strategy(settings, clients=len(sites), attackers=None)


def plan_deployment(
    settings: Settings, sites: Sequence[str], *, progress: bool = False, describe: Describe | None = None
) -> Plan:
    new_strategy = choose_deployed(settings, sites)
    start = prepare_model(fitted_to_model(settings), describe)
    settings, shared = start.settings, start.settings.for_clients()
    task, loaded, dataset, root = start.task, None, None, None
    if settings.evaluation == "central" or shared.root_samples:
        dataset = (loaded := load_dataset(shared, progress)).for_task(task)
        order = torch.randperm(len(dataset.train), generator=generator(settings.seed, "root"))
        if dataset.keys is not None:
            order = torch.from_numpy(lots_for(dataset, settings.seed, "root").random().argsort(kind="stable"))
        root = dataset.subset(dataset.train[order[: shared.root_samples].numpy()])
    halves, warnings = start.halves, _too_few(settings, len(sites))
    reading = describe_reading(loaded, start)
    warnings += [*loaded.notes, *reading.warnings, *skipped_warnings(loaded)] if loaded else []
    if settings.privacy != Privacy():
        warnings.append("privacy.epsilon is for a simulation. Each site's owner sets its own in site.toml.")
    if settings.corrections:
        warnings.append(
            "corrections apply only to the coordinator's data. A site names its own in site.toml."
        )
    trusted = _root(settings, task, root, warnings)
    return Plan(
        settings, task, halves, new_strategy, dataset, trusted, None, warnings, start.source, reading.listing
    )


def _root(settings: Settings, task: Task, drawn: Subset | None, warnings: list[str]) -> Subset | None:
    """The server's own samples: those in `root-dir`, or else those `drawn` from the training data."""
    if not settings.uses_root:
        if settings.root_dir and settings.strategy.startswith("healsplit"):
            warnings.append("root-dir is not used, because defense.trust is not root.")
        return None
    root = load_root(Path(settings.root_dir), task, settings) if settings.root_dir else drawn
    assert root is not None
    if is_own_data(settings.dataset) and not settings.root_dir:
        warnings.append(
            f"The root is {len(root)} samples drawn from your own data, whose labels nobody has verified. "
            "To trust checked samples instead, name them in root-dir."
        )
    if settings.strategy.startswith("healsplit"):
        warnings += check_root(torch.from_numpy(root.labels), task)
    return root.detached()


def _too_few(settings: Settings, clients: int) -> list[str]:
    if (invited := settings.participants(clients)) < settings.min_clients:
        raise HealSplitError(f"min-clients is {settings.min_clients}, and a round has only {invited}.")
    if settings.strategy.startswith("healsplit") and invited < MIN_CLIENTS:
        return [f"The defense needs {MIN_CLIENTS} clients in a round. With fewer it only averages."]
    return []
