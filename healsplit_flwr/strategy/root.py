"""What the coordinator does with its trusted samples. Their images never leave it."""

import copy
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from healsplit_flwr.aggregation.weights import WeightLayout
from healsplit_flwr.data.source import first_few
from healsplit_flwr.defense.graph.tas import FEWEST_SAMPLES
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.split.learner import Learner
from healsplit_flwr.split.loss import task_loss
from healsplit_flwr.strategy.federation import Federation
from healsplit_flwr.support.compute import find_device, place
from healsplit_flwr.support.seeds import derive_seed, generator, seeded
from healsplit_flwr.types import Record, Task, Weights

_MOST_SAMPLES = 512
_TOLERANCE = 3
"""An honest half that saw only a few classes can have twice the best one's loss."""
_SLACK = 0.25
"""Near zero, a ratio of losses is mostly noise."""


def check_root(labels: Tensor, task: Task) -> list[str]:
    """Refuse a root that cannot tell classes apart, and warn of the classes that it lacks."""
    enough = (labels.bincount(minlength=len(task.classes)) >= FEWEST_SAMPLES).tolist()
    if sum(enough) < 2:
        raise HealSplitError(
            f"A root needs {FEWEST_SAMPLES} samples or more of at least two classes, and this one has "
            f"{len(labels)} in all. Ten of each class work well: raise root-samples, or add to your own."
        )
    thin = first_few(name for name, held in zip(task.classes, enough, strict=True) if not held)
    return (
        [f"The root cannot vouch for {thin}: it needs {FEWEST_SAMPLES} samples of a class."] if thin else []
    )


@torch.no_grad()
def smashed_root(
    federation: Federation, start: Weights, client_halves: Sequence[Weights], server_round: int
) -> list[Record]:
    """The root as a clean client would send it in this round, and as the median client would.

    Where noise has shifted everybody's BatchNorm statistics, only the second resembles anyone's samples.
    """
    images, labels = _draw(federation, server_round)
    settings, client = federation.settings, federation.load(start).client
    batches = images.tensor_split(-(-len(images) // settings.batch_size))
    seed = derive_seed(settings.seed, "root", server_round)
    clean = Learner(copy.deepcopy(client), settings, seed=seed)
    usual = place(copy.deepcopy(client).eval(), find_device(settings.device))
    usual.load_state_dict(client.state_dict() | WeightLayout.of(client).median_buffers(client_halves))
    with seeded(seed):
        return [
            Record(torch.cat([encode(batch.clone()) for batch in batches]), labels)
            for encode in (clean.forward, usual)
        ]


@torch.no_grad()
def failing_halves(
    federation: Federation, joined: Weights, client_halves: Mapping[str, Weights], server_round: int
) -> dict[str, str]:
    """Try each client half on the root, with `joined`'s server half. Name those far behind the best."""
    images, labels = _draw(federation, server_round)
    halves, device = federation.load(joined), find_device(federation.settings.device)
    client, server = (place(copy.deepcopy(half).eval(), device) for half in (halves.client, halves.server))
    losses = {}
    for name, weights in client_halves.items():
        client.load_state_dict(weights)
        with seeded(federation.settings.seed, "root", server_round):
            logits = torch.cat([server(client(batch)).reshape(len(batch), -1) for batch in images.split(128)])
        losses[name] = float(task_loss(logits, labels).nan_to_num(torch.inf))
    best = min(losses.values(), default=0)
    return {
        name: f"far behind the best on the trusted samples, with a loss of {loss:.3g} against {best:.3g}"
        for name, loss in losses.items()
        if loss > _TOLERANCE * best + _SLACK
    }


def _draw(federation: Federation, server_round: int) -> tuple[Tensor, Tensor]:
    assert federation.root is not None
    rng = generator(federation.settings.seed, "root", server_round)
    return federation.root.batch(torch.randperm(len(federation.root), generator=rng)[:_MOST_SAMPLES])
