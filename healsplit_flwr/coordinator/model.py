"""The task and the first weights that a run's settings imply."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from healsplit_flwr.config import ModelSettings, Settings
from healsplit_flwr.coordinator import noised_queries
from healsplit_flwr.coordinator.queries import describe_shards
from healsplit_flwr.data.augmentation import build_transform
from healsplit_flwr.data.kinds import KINDS, kind_of
from healsplit_flwr.data.registry import find_source
from healsplit_flwr.data.tasks import describe_task
from healsplit_flwr.errors import HealSplitError, unknown_name
from healsplit_flwr.models import Halves, build_halves
from healsplit_flwr.models.hub.files import find_folder, is_pretrained
from healsplit_flwr.models.hub.halves import with_backbone
from healsplit_flwr.models.hub.processors import Preprocessing
from healsplit_flwr.models.store import read_model, with_stored_backbone
from healsplit_flwr.models.warm_start import model_file, warm_start
from healsplit_flwr.runs.folder import MODEL
from healsplit_flwr.split.modes import Mode, mode_of
from healsplit_flwr.support.seeds import derive_seed
from healsplit_flwr.types import Task

Describe = Callable[[Settings, Task], list[Any]]


@dataclass(frozen=True)
class InitialModel:
    settings: Settings
    task: Task
    halves: Halves
    source: ModelSettings
    """The model, as this host finds it."""

    @property
    def mode(self) -> Mode:
        return mode_of(self.halves, sums=self.settings.sends_sums)


def fitted_to_model(settings: Settings) -> Settings:
    """A pretrained model has its own shape of image."""
    if not is_pretrained(settings.model) or find_source(settings.dataset).kind != "image":
        return settings
    wanted = _preprocessing(settings)
    size, channels = settings.image_size or wanted.size, settings.channels or len(wanted.mean)
    if channels != len(wanted.mean):
        raise HealSplitError(f"{settings.model} takes {len(wanted.mean)} channels. Set channels to 0.")
    interpolation = settings.interpolation or wanted.interpolation
    return settings.only(Settings, image_size=size, channels=channels, interpolation=interpolation)


def needs_layout(settings: Settings) -> bool:
    return KINDS[find_source(settings.dataset).kind].has_layout


def prepare_model(settings: Settings, describe: Describe | None = None) -> InitialModel:
    """`settings` are fitted to the model. `describe` gives the clients' summaries, if the kind needs them."""
    origin, task = origin_of(settings), describe_task(settings.for_clients())
    _check_positive_class(settings.positive_class, task.classes)
    if needs_layout(settings):
        simulated = noised_queries.describe_shards if settings.sends_sums else describe_shards
        task = _with_layout(task, settings, origin, describe or simulated)
    if not task.size and settings.model == Settings().model:
        settings = settings.only(Settings, model="mlp")
    source = _source(settings)
    if is_pretrained(settings.model):
        task = _with_pretrained(task, settings, source)
    elif origin and (earlier := read_model(origin)[0].task).channels == task.channels:
        task = replace(task, mean=earlier.mean, std=earlier.std)
    halves = build_halves(source, task, derive_seed(settings.seed, "initial weights"))
    if halves.frozen and not _stored_model(settings):
        halves.frozen.require_steady(task, settings.model)
    if origin:
        warm_start(halves, source, task, origin)
    if build_transform(settings, task) and mode_of(halves).held:
        raise HealSplitError(
            "A frozen half sends each sample once, so it cannot augment. Set unfreeze, or drop augment."
        )
    return InitialModel(settings, task, halves, source)


def _check_positive_class(name: str, classes: tuple[str, ...]) -> None:
    if name and len(classes) != 2:
        raise HealSplitError(f"positive-class is one of two classes, and this run has {len(classes)}.")
    if name and name not in classes:
        raise unknown_name("positive-class", name, classes)


def _with_pretrained(task: Task, settings: Settings, source: ModelSettings) -> Task:
    stored, blue_first = _stored_model(settings), False
    if task.kind == "image":
        wanted = _preprocessing(settings)
        task, blue_first = replace(task, mean=wanted.mean, std=wanted.std), wanted.blue_first
    earlier = read_model(stored)[0].task.backbone if stored else None
    return with_backbone(task, source, name=settings.model, blue_first=blue_first, earlier=earlier)


def _preprocessing(settings: Settings) -> Preprocessing:
    """A stored head goes on getting the input that it was trained on."""
    if (stored := _stored_model(settings)) and (task := read_model(stored)[0].task).backbone and task.size:
        return Preprocessing(task.size, task.mean, task.std, task.interpolation)
    return Preprocessing.of(find_folder(_source(settings).model))


def _stored_model(settings: Settings) -> Path | None:
    """The run's own model, or else the one that it starts from."""
    own = Path(settings.out) / MODEL
    return own if settings.out and own.exists() else origin_of(settings)


def _with_layout(task: Task, settings: Settings, origin: Path | None, describe: Describe) -> Task:
    """A run keeps the layout that its model, or the one that it starts from, was built for."""
    stored = Path(settings.out) / MODEL if settings.out and (Path(settings.out) / MODEL).exists() else origin
    earlier = read_model(stored)[0].task if stored else task
    layout = earlier.layout if earlier.kind == task.kind else ""
    task = replace(task, layout=layout or kind_of(task).agree(describe(settings, task)))
    shape = kind_of(task).example(1).shape[1:]
    # A tensor that is shaped like an image suits the models for images.
    return (
        replace(task, channels=shape[0], size=shape[1]) if len(shape) == 3 and shape[1] == shape[2] else task
    )


def origin_of(settings: Settings) -> Path | None:
    """Once a run has a model of its own, it no longer needs the one that it started from."""
    if not settings.start_from:
        return None
    own = Path(settings.out) / MODEL
    return own if settings.out and own.exists() else model_file(settings.start_from)


def _source(settings: Settings) -> ModelSettings:
    source = settings.only(ModelSettings)
    if not is_pretrained(settings.model):
        return source
    if (origin := origin_of(settings)) and read_model(origin)[0].model.model == settings.model:
        source = with_stored_backbone(source, origin.parent)
    return with_stored_backbone(source, Path(settings.out)) if settings.out else source
