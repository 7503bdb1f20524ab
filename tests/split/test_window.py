import copy

import pytest
import torch
from torch import nn

from healsplit_flwr.config import Settings
from healsplit_flwr.split.learner import Learner, Replica
from healsplit_flwr.split.loop import train_client
from healsplit_flwr.split.optimizers import Optimizer
from healsplit_flwr.support.seeds import seeded
from healsplit_flwr.types import Hooks
from tests.split.test_split import Witness

SETTINGS = Settings(batch_size=4, optimizer="sgd", learning_rate=0.1)


class Rows:
    def __init__(self):
        with seeded("rows"):
            self.inputs, self.labels = torch.randn(38, 5), torch.randint(3, (38,))

    def __len__(self):
        return len(self.labels)

    def batch(self, rows):
        return self.inputs[rows], self.labels[rows]


def halves():
    with seeded("halves"):
        return nn.Sequential(nn.Linear(5, 6), nn.LayerNorm(6), nn.Tanh(), nn.Linear(6, 4)), nn.Linear(4, 3)


@pytest.mark.parametrize("window", [1, 2, 4, 50])
def test_a_gradient_is_taken_at_the_weights_that_made_its_batch(window):
    """The oracle keeps a whole copy of the half for each batch."""
    (client, server), witness = halves(), Witness()
    replica = Replica(server, SETTINGS, seed=0)
    train_client(
        Learner(client, SETTINGS, seed=0),
        Rows(),
        replica.train_on,
        SETTINGS,
        seed=0,
        hooks=witness,
        window=window,
    )

    front, back = halves()
    first, second = (torch.optim.SGD(half.parameters(), lr=0.1, momentum=0.9) for half in (front, back))
    late = []
    for number, (inputs, labels) in enumerate(witness.batches, 1):
        late.append(copy.deepcopy(front))
        second.zero_grad()
        nn.functional.cross_entropy(back(late[-1](inputs)), labels).backward()
        second.step()
        while len(late) >= (window if number < len(witness.batches) else 1):
            for own, old in zip(front.parameters(), late.pop(0).parameters(), strict=True):
                own.grad = old.grad
            first.step()
            first.zero_grad()
    torch.testing.assert_close(client.state_dict(), front.state_dict())
    torch.testing.assert_close(server.state_dict(), back.state_dict())


def test_no_more_than_the_window_is_sent_to_a_peer_that_does_not_answer():
    sent = []

    def never():
        raise TimeoutError

    def send(smashed, labels):
        sent.append(labels)
        return never

    with pytest.raises(TimeoutError):
        train_client(
            Learner(halves()[0], SETTINGS, seed=0), Rows(), send, SETTINGS, seed=0, hooks=Hooks(), window=3
        )
    assert len(sent) == 3


def test_batches_in_flight_get_different_dropout():
    learner = Learner(nn.Sequential(nn.Linear(5, 64), nn.Dropout()), SETTINGS, seed=0)
    assert not torch.equal(*(learner.forward(torch.ones(2, 5)) for _ in range(2)))


@pytest.mark.parametrize("name", ["adam", "sgd"])
def test_the_optimizers_are_torchs_bit_for_bit(name):
    (ours, _), (theirs, _), rows = halves(), halves(), Rows()
    options = {"lr": 0.1, "weight_decay": 0.01}
    oracle = (
        torch.optim.AdamW(theirs.parameters(), fused=True, **options)
        if name == "adam"
        else torch.optim.SGD(theirs.parameters(), momentum=0.9, **options)
    )
    optimizer = Optimizer(ours, Settings(optimizer=name, learning_rate=0.1, weight_decay=0.01))
    for layers in (1, 4, 4, 2, 4):  # Some steps leave some layers without a gradient.
        for half in (ours, theirs):
            half[:layers](rows.inputs).sin().sum().backward()
        optimizer.step()
        oracle.step()
        oracle.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
