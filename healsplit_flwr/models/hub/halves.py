"""A pretrained backbone and a new head, as two halves."""

import json
from collections import OrderedDict
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from healsplit_flwr.config.groups import ModelSettings
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.errors import HealSplitError, unknown_name
from healsplit_flwr.models.base import FROZEN, PRETRAINED, TRUNK_END, Pair
from healsplit_flwr.models.frozen import Frozen
from healsplit_flwr.models.hub.cuts import divide, find_cuts
from healsplit_flwr.models.hub.files import fetch_sentence_files, find_folder, read_config, weights_digest
from healsplit_flwr.models.hub.libraries import Network, Pool, load_network
from healsplit_flwr.models.hub.recipe import image_recipe, text_recipe
from healsplit_flwr.support.seeds import seeded
from healsplit_flwr.types import Backbone, Task

FEATURES = "features"
"""The default cut, after the whole backbone."""
_HIDDEN = 256
_DROPOUT = 0.2
_LINEAR = "healsplit_linear_head"


def with_backbone(
    task: Task,
    settings: ModelSettings,
    *,
    name: str = "",
    blue_first: bool = False,
    earlier: Backbone | None = None,
) -> Task:
    """Add what other hosts must know of the backbone that `settings` name.

    `name` is what the user called it, since `settings` may name a run's copy. If it is the `earlier` one,
    on which a stored head was trained, it keeps that one's recipe.
    """
    if task.kind == "text" and (settings.unfreeze or settings.cut not in ("", FEATURES)):
        raise HealSplitError("A text encoder stays whole and frozen, so it takes neither cut nor unfreeze.")
    if task.kind != "text" and not task.size:
        raise HealSplitError(f"A pretrained model takes images or texts, not {kind_of(task).description}.")
    folder = find_folder(settings.model)
    config, digest = read_config(folder), weights_digest(folder)
    if earlier and earlier.digest == digest:
        recipe = earlier.recipe
    elif task.kind == "text":
        fetch_sentence_files(settings.model, folder)
        recipe = text_recipe(name or settings.model, config, folder).stored()
    else:
        recipe = image_recipe(config, blue_first=blue_first).stored()
    backbone = Backbone(json.dumps(config, sort_keys=True), digest, (), recipe)
    # Even if it is to train, so that the cache answers in place of the network from the second time on.
    half = frozen_half(settings, replace(task, backbone=backbone))
    smashed = _try_out(half, settings, task)
    return replace(task, backbone=replace(backbone, cut_shape=tuple(smashed.shape[1:])))


def frozen_half(settings: ModelSettings, task: Task) -> Frozen:
    assert task.backbone
    name = f"{task.backbone.digest} {task.backbone.config} {settings.cut or FEATURES}{task.backbone.recipe}"
    return Frozen(lambda: _load(settings, task, pretrained=True)[0], name)


def build_pretrained(settings: ModelSettings, task: Task, *, pretrained: bool) -> Pair:
    """Without `pretrained`, the parts that train get random weights, for which no file is needed."""
    assert task.backbone
    classes, shape, whole = len(task.classes), task.backbone.cut_shape, settings.cut in ("", FEATURES)
    client: nn.Module = frozen_half(settings, task)
    if settings.unfreeze or not whole:
        with seeded("backbone"):  # The head's weights do not depend on what the library draws.
            front, later = _load(settings, task, pretrained=pretrained)
        client = _trainable(front) if settings.unfreeze else client
    if whole and settings.head == "linear":
        return client, _linear_head(shape[0], classes)
    if whole:
        return client, nn.Sequential(OrderedDict(head=_head(shape[0], classes)))
    with torch.no_grad():
        head = _head(Pool()(later(torch.zeros(1, *shape))).shape[1], classes)
    setattr(head[1], TRUNK_END, True)
    return client, nn.Sequential(OrderedDict(blocks=_trainable(later), pool=Pool(), head=head))


def is_linear_head(server_half: nn.Module) -> bool:
    return hasattr(server_half, _LINEAR)


def _linear_head(width: int, classes: int) -> nn.Module:
    """It sees the same samples in every round. With a hidden layer it would learn their errors by heart."""
    head = nn.Sequential(
        nn.LayerNorm(width, elementwise_affine=False), nn.Dropout(_DROPOUT), nn.Linear(width, classes)
    )
    nn.init.zeros_(head.get_parameter("2.weight"))
    setattr(half := nn.Sequential(OrderedDict(head=head)), _LINEAR, True)
    return half


def _head(width: int, classes: int) -> nn.Sequential:
    scale = nn.LayerNorm(width, elementwise_affine=False)  # Backbones' features differ a hundredfold.
    return nn.Sequential(scale, nn.Linear(width, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, classes))


def cut_shapes(settings: ModelSettings, task: Task) -> dict[str, tuple[int, ...]]:
    """Every cut, from the earliest on, with the shape of a sample there."""
    assert task.backbone
    if task.kind == "text":
        return {FEATURES: task.backbone.cut_shape}
    network = load_network(settings.model, task, None)
    shapes = {name: cut.shape for name, cut in find_cuts(network, _example(task)).items()}
    network.pooled = True
    with torch.no_grad():
        return shapes | {FEATURES: tuple(network(_example(task)).shape[1:])}


def _load(settings: ModelSettings, task: Task, *, pretrained: bool) -> tuple[Network, nn.Sequential]:
    assert task.backbone
    folder = _verified_folder(settings.model, task.backbone) if pretrained else None
    network = load_network(settings.model, task, folder)
    if settings.cut in ("", FEATURES):
        network.pooled = True
        return network, nn.Sequential()
    _try_out(network, settings, task)
    cuts = find_cuts(network, _example(task))
    if settings.cut not in cuts:
        raise unknown_name(f"cut of {settings.model}", settings.cut, [*cuts, FEATURES])
    return network, divide(network, cuts[settings.cut])


def _try_out(network: nn.Module, settings: ModelSettings, task: Task) -> Tensor:
    try:
        return network(_example(task))
    except (HealSplitError, MemoryError):
        raise
    except Exception as error:  # Each architecture has its own objections.
        sized = ", or set image-size to 0 for the model's own size" if task.kind == "image" else ""
        raise HealSplitError(
            f"The model {settings.model} cannot encode {kind_of(task).description}. Choose another{sized}."
        ) from error


def _verified_folder(model: str, backbone: Backbone) -> Path:
    folder = find_folder(model)
    if (found := weights_digest(folder)) != backbone.digest:
        raise HealSplitError(
            f"The weights of {model} here ({found[:12]}) are not the run's ({backbone.digest[:12]}). "
            "Use a copy of the folder backbone/ from the run's folder."
        )
    return folder


def _trainable(module: nn.Module) -> nn.Module:
    """BatchNorm keeps its statistics: a site's few, skewed or poisoned batches would only spoil them."""
    setattr(module, PRETRAINED, True)
    for layer in module.modules():
        setattr(layer, FROZEN, getattr(layer, "track_running_stats", False))
    return module.requires_grad_()


def _example(task: Task) -> Tensor:
    with seeded("cuts"):
        return kind_of(task).probe(1)
