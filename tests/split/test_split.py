"""Split training against a real main server, compared with ordinary PyTorch."""

import copy

import pytest
import torch
from torch import nn

from healsplit_flwr.config import Settings
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.models import build_halves
from healsplit_flwr.split.learner import Learner, Replica
from healsplit_flwr.split.loop import train_client
from healsplit_flwr.transport.channel import REPLICA, SERVER_HALF
from healsplit_flwr.types import Hooks
from tests.helpers.streams import open_stream


class Witness(Hooks):
    def __init__(self):
        self.batches = []

    def inputs(self, images, labels, rows):
        self.batches.append((images, labels))
        return images, labels


def begin(control, settings, **options):
    data = load_dataset(settings)
    halves = build_halves(settings, data.task, seed=3)
    control.start_run(settings.for_main_server(), data.task)
    control.put(SERVER_HALF, halves.server.state_dict())
    token = control.open_round(1, ["a"], **options)["a"]
    return data, halves, open_stream(control.endpoint, client="a", token=token)


@pytest.mark.parametrize(
    ("samples", "optimizer", "mu", "sizes"),
    [
        (64, "adam", 0, [32, 32]),
        (33, "adam", 0, [32, 1]),
        (5, "sgd", 0, [5]),
        (1, "sgd", 0, [1]),
        (64, "sgd", 30, [32, 32]),
    ],
)
def test_split_training_gives_the_weights_of_unsplit_training(control, samples, optimizer, mu, sizes):
    settings, witness = Settings(optimizer=optimizer, local_epochs=2), Witness()
    data, halves, stream = begin(control, settings, proximal_mu=mu)
    whole = copy.deepcopy(nn.Sequential(halves.client, halves.server))
    learner = Learner(halves.client, settings, seed=0, proximal_mu=mu)
    with stream as exchange:
        train_client(
            learner, data.subset(data.train[::37][:samples]), exchange, settings, seed=0, hooks=witness
        )
    assert control.close_round()["a"].samples == 2 * samples
    assert [len(labels) for _, labels in witness.batches] == sizes * 2

    anchors = [parameter.detach().clone() for parameter in whole.parameters()]
    options = {"fused": True} if optimizer == "adam" else {"momentum": 0.9}
    plain = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[optimizer](whole.parameters(), 2e-3, **options)
    for images, labels in witness.batches:
        plain.zero_grad()
        pull = sum((p - anchor).square().sum() for p, anchor in zip(whole.parameters(), anchors, strict=True))
        (nn.functional.cross_entropy(whole.train(len(labels) > 1)(images), labels) + mu / 2 * pull).backward()
        plain.step()
    torch.testing.assert_close(learner.weights(), dict(whole[0].state_dict()))
    torch.testing.assert_close(control.get(REPLICA + "a"), dict(whole[1].state_dict()))


def test_each_gradient_row_belongs_to_its_sample(control, tmp_path):
    (tmp_path / "linear.py").write_text(
        "from torch import nn\ndef halves():\n"
        "    return nn.Sequential(nn.Flatten(), nn.Linear(784, 6)), nn.Linear(6, 10)\n"
    )
    _, halves, stream = begin(control, Settings(model=f"{tmp_path}/linear.py:halves"))
    smashed, labels = torch.arange(48.0).view(8, 6).sin(), torch.tensor([3, 1, 4, 1, 5, 9, 2, 6])
    with stream as exchange:
        gradient = exchange(smashed, labels)
    for row in range(8):
        error = halves.server(smashed[row]).softmax(0) - torch.eye(10)[labels[row]]
        torch.testing.assert_close(gradient[row], error @ halves.server.weight / 8)


def test_dropout_follows_the_seed_and_not_the_global_stream():
    def gradient(seed):
        half = nn.Sequential(nn.Dropout(), nn.Linear(50, 2))
        half[1].weight.data = torch.arange(100.0).view(2, 50) / 1000
        half[1].bias.data.zero_()
        replica = Replica(half, Settings(), seed=seed)
        return [replica.train_on(torch.ones(4, 50), torch.zeros(4, dtype=torch.int64)) for _ in range(2)][-1]

    assert torch.equal(gradient(1), gradient(1)) and not torch.equal(gradient(1), gradient(2))
