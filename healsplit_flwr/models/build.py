"""Build the two halves that the settings name, and make sure that they fit the task and each other."""

import torch
from torch import Tensor, nn

from healsplit_flwr.config.choices import unknown_model
from healsplit_flwr.config.groups import ModelSettings
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.errors import HealSplitError, unknown_name
from healsplit_flwr.models.adapting import mark_side_layers, pair_single_samples
from healsplit_flwr.models.base import Architecture, Halves, Pair, evaluating, run_half
from healsplit_flwr.models.cnn import CNN
from healsplit_flwr.models.custom import build_custom
from healsplit_flwr.models.frozen import Frozen
from healsplit_flwr.models.hub.files import is_pretrained
from healsplit_flwr.models.hub.halves import build_pretrained
from healsplit_flwr.models.linear import LINEAR
from healsplit_flwr.models.mlp import MLP
from healsplit_flwr.models.resnet import RESNET18, RESNET152
from healsplit_flwr.models.tabular import TABULAR
from healsplit_flwr.models.vgg import VGG16
from healsplit_flwr.support.plugins import is_reference, load_reference
from healsplit_flwr.support.seeds import seeded
from healsplit_flwr.types import Task

MODELS: dict[str, Architecture] = {
    "cnn": CNN,
    "resnet18": RESNET18,
    "resnet152": RESNET152,
    "vgg16": VGG16,
    "tabular": TABULAR,
    "mlp": MLP,
    "linear": LINEAR,
}

_PROBE_SAMPLES = 2


def build_halves(settings: ModelSettings, task: Task, seed: int, *, pretrained: bool = True) -> Halves:
    """Return freshly initialized halves. The same arguments give the same weights in any process.

    A caller that is sent the weights that train can do without the `pretrained` ones, and their files.
    """
    if is_reference(settings.model):
        load_reference(settings.model)  # Only the first import runs the file, which may draw random numbers.
    with seeded(seed, "model"):
        if task.backbone:
            return Halves(*build_pretrained(settings, task, pretrained=pretrained), task.backbone.cut_shape)
        client, server = _construct(settings, task)
        cut_shape = _probe(client, server, task, settings.model)  # Lazy layers draw their weights here.
    _check_parameters(client, server, settings.model)
    if not any(parameter.requires_grad for parameter in client.parameters()):
        client = _frozen(settings, task)
    return Halves(client, server, cut_shape)


def check_model_name(settings: ModelSettings) -> None:
    if is_reference(settings.model):
        load_reference(settings.model)
    elif settings.model not in MODELS and not is_pretrained(settings.model):
        raise unknown_model(settings.model)
    if settings.unfreeze and not is_pretrained(settings.model):
        raise HealSplitError(f"unfreeze is for a pretrained model, and {settings.model} is none.")


def _frozen(settings: ModelSettings, task: Task) -> Frozen:
    """Hosts have different seeds and are never sent these weights, so any random ones come from no seed."""
    with seeded("frozen"):
        client = _construct(settings, task)[0]
        return Frozen.of(client, kind_of(task).probe(_PROBE_SAMPLES))


def _construct(settings: ModelSettings, task: Task) -> Pair:
    check_model_name(settings)
    if is_reference(settings.model):
        return build_custom(settings.model, task)
    architecture = MODELS[settings.model]
    if architecture.convolves and not task.size:
        raise HealSplitError(
            f"{settings.model} takes images, not {kind_of(task).description}. Choose another model."
        )
    cut = settings.cut or architecture.cuts[0]
    if cut not in architecture.cuts:
        raise unknown_name(f"cut of {settings.model}", cut, architecture.cuts)
    client, server = architecture.build(task, cut, settings.bottleneck)
    # Nearly twice as fast on a CPU. A user's model is left alone, because `view` fails on this layout.
    for half in (client, server):
        half.to(memory_format=torch.channels_last)
    return client, server


def _probe(client: nn.Module, server: nn.Module, task: Task, model: str) -> tuple[int, ...]:
    images = kind_of(task).probe(_PROBE_SAMPLES)
    with evaluating(client, server), torch.no_grad():
        smashed = run_half(client, images, f"The client half of {model}", kind_of(task).noun)
        logits = run_half(server, smashed, f"The server half of {model}", "the client half's output")
        if is_reference(model):
            mark_side_layers(server, smashed)
            for half, batch, output in ((client, images, smashed), (server, smashed, logits)):
                if not _takes_one(half, batch, output):
                    pair_single_samples(half)
    if logits.shape[1:] != (len(task.classes),):
        raise HealSplitError(
            f"The server half of {model} gives outputs of shape {tuple(logits.shape[1:])} per sample, but "
            f"the data has {len(task.classes)} classes. End it with one logit per class."
        )
    return tuple(smashed.shape[1:])


def _takes_one(half: nn.Module, batch: Tensor, output: Tensor) -> bool:
    try:
        return bool(half(batch[:1]).shape == output[:1].shape)
    except Exception:  # A user's code can raise anything.
        return False


def _check_parameters(client: nn.Module, server: nn.Module, model: str) -> None:
    for name, half in (("client", client), ("server", server)):
        if not list(half.parameters()):
            raise HealSplitError(f"The {name} half of {model} has no parameters. Move a layer into it.")
        if half is server and not any(parameter.requires_grad for parameter in half.parameters()):
            raise HealSplitError(
                f"The {name} half of {model} is all frozen. Let at least one of its layers train."
            )
        for key, value in half.state_dict().items():
            if nn.parameter.is_lazy(value):
                raise HealSplitError(
                    f"The {name} half of {model} never uses the lazy layer that holds {key!r} in eval mode. "
                    "Remove the layer or state its size."
                )
    if set(client.parameters()) & set(server.parameters()):
        raise HealSplitError(
            f"The halves of {model} share parameters, but they train on different machines. "
            "Give each half its own layers."
        )
