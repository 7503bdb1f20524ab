"""A dry run of what every strategy does with the halves: copy, train, send, score and store them."""

import copy
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from healsplit_flwr.aggregation.weights import find_defect
from healsplit_flwr.coordinator.model import InitialModel
from healsplit_flwr.models import Halves
from healsplit_flwr.models.store import load_model, save_model
from healsplit_flwr.preflight.dry_run.stages import stage
from healsplit_flwr.split.evaluation import BATCH_SIZE
from healsplit_flwr.split.learner import Learner, Replica
from healsplit_flwr.split.modes import mode_of
from healsplit_flwr.support import eager
from healsplit_flwr.support.seeds import seeded
from healsplit_flwr.support.state import pack
from healsplit_flwr.transport.messages import to_record, to_weights

_COPY = (
    "Each client trains a deep copy. Keep no lambda, lock or computed tensor in an attribute, and take "
    "weight_norm from torch.nn.utils.parametrizations."
)
_STATE = (
    "Its state must be finite tensors of fixed shapes, in types that NumPy has. Register a constant or a "
    "cache with persistent=False."
)
_TRAINING = (
    "In training mode, each half must take a batch of any size and return one tensor of the same shape as in "
    "eval mode. Turn off auxiliary heads (aux_logits=False), and detach what it keeps between batches."
)
_ANY_SIZE = "Each half must take a batch of any size."
_STORING = "Register each random or changing tensor as a buffer, so that all hosts have the same."


def try_halves(start: InitialModel, sizes: Sequence[int]) -> None:
    original = start.halves
    with stage(start, "when it is copied", _COPY):
        halves = copy.deepcopy(original)
    with stage(start, "when its weights are sent", _STATE):
        _send(halves, copy.deepcopy(original))

    front = Learner(halves.client, start.settings, seed=0) if start.mode.trains_client else None
    back = Replica(halves.server, start.settings, seed=0)
    for size in [*sizes, sizes[0]]:
        with stage(start, f"in training on a batch of {size}", _TRAINING):
            _step(front, back, start.mode.probe(start.task, size), start)
    with stage(start, "when it is copied", _COPY):
        if any(p.grad is not None for half in (original.client, original.server) for p in half.parameters()):
            raise ValueError("a copy still computes with the original's weights")
        copy.deepcopy(halves)
    with stage(start, "when its trained weights are sent", _STATE):
        _send(halves, received := copy.deepcopy(original))

    for size in (1, BATCH_SIZE):
        with stage(start, f"in evaluation on a batch of {size}", _ANY_SIZE):
            _require_shape(
                _logits(received, start.mode.probe(start.task, size)),
                (size, len(start.task.classes)),
                "server",
            )
    if not start.task.backbone:
        with stage(start, "when it is stored and read again", _STORING):
            _store(start, received)


def _step(front: Learner | None, back: Replica, inputs: Tensor, start: InitialModel) -> None:
    smashed, classes = front.forward(inputs) if front else inputs, len(start.task.classes)
    _require_shape(smashed, (len(inputs), *start.halves.cut_shape), "client")
    gradient = back.train_on(smashed.contiguous(), torch.arange(len(inputs)) % classes)
    if front:
        eager.backward(smashed, gradient)
        front.step()


def _require_shape(output: Tensor, shape: tuple[int, ...], half: str) -> None:
    if output.shape != shape:
        raise ValueError(f"the {half} half gives the shape {tuple(output.shape)}, not {shape}")


def _send(halves: Halves, receiver: Halves) -> None:
    for sending, receiving in ((halves.client, receiver.client), (halves.server, receiver.server)):
        weights, template = sending.state_dict(), receiving.state_dict()
        if others := [name for name, value in weights.items() if not isinstance(value, Tensor)]:
            raise ValueError(f"{others[0]} is not a tensor")
        pack(weights)
        if defect := find_defect(to_weights(to_record(weights)), template):
            raise ValueError(defect)
        receiving.load_state_dict(weights)


@torch.no_grad()
def _logits(halves: Halves, inputs: Tensor) -> Tensor:
    with seeded("dry run"):
        return halves.server.eval()(mode_of(halves).front.eval()(inputs))


def _store(start: InitialModel, halves: Halves) -> None:
    """Another host builds the halves under another seed, as `load_model` does."""
    with tempfile.TemporaryDirectory() as folder:
        save_model(path := Path(folder, "model"), halves, start.settings, start.task)
        loaded, inputs = load_model(path)[0], start.mode.probe(start.task, 2)
    loaded = loaded if start.mode.trains_client else replace(loaded, client=halves.client)
    if not torch.allclose(_logits(loaded, inputs), _logits(halves, inputs), 1e-3, 1e-4, equal_nan=True):
        raise ValueError("the same weights give other answers")
