import copy
from functools import partial

import pytest
import torch
from torch import nn

from healsplit_flwr.config import TrainingSettings
from healsplit_flwr.defense import Defense
from healsplit_flwr.defense.replicas import Replicas
from healsplit_flwr.defense.screening.submission import Submission
from healsplit_flwr.defense.sites.verdicts import Assessment
from healsplit_flwr.defense.substitution.networks import Logits, small_network
from healsplit_flwr.split.learner import Replica
from healsplit_flwr.split.refit import Refitter
from healsplit_flwr.support.compute import place
from tests.helpers.digits import honest_records, smashed_digits, trained_model


def new_replica(_name):
    return Replica(copy.deepcopy(trained_model().server), TrainingSettings(), seed=0)


def trained(record):
    replica = new_replica("")
    for rows in torch.arange(len(record)).split(32):
        replica.train_on(record.smashed[rows], record.labels[rows])
    return replica.weights()


@pytest.mark.parametrize("by_class", [False, True])
def test_true_samples_in_a_harmful_order_earn_no_weight(by_class):
    records, defense = honest_records(size=128), Defense(10)
    for name, first in (("large", 1024), ("larger", 2304)):
        record = smashed_digits().take(torch.arange(first, first + 1280))
        records[name] = record.take(record.labels.argsort()) if by_class else record
        defense.history.trust[name] = 10
    replicas = {name: trained(record) for name, record in records.items()}
    server = new_replica("").module.eval()
    healing = defense.heal(records, server, substitute=False)
    refit = partial(Refitter(server), settings=TrainingSettings(), seed=0)
    weights = defense.aggregate(
        healing, records, Replicas(replicas, new_replica, dict, TrainingSettings(), refit, 0), server
    )
    assert ("weighs as a median client" in healing.verdicts["large"].reason) == by_class
    server.load_state_dict(weights)
    test = smashed_digits("test")
    assert (server(test.smashed).argmax(1) == test.labels).float().mean() > 0.92


def test_a_placed_module_works_as_before():
    """`cpu:0` takes the path of a GPU, with its hooks, on the device that every machine has."""
    network, inputs = small_network((5,), 3), (torch.randn(4, 5), torch.zeros(4).long())
    placed = copy.deepcopy(place(place(copy.deepcopy(network), "cpu:0"), "cpu:0"))
    assert len(placed._forward_hooks) == 1 and isinstance(placed(*inputs), Logits)
    torch.testing.assert_close(placed(*inputs), network(*inputs))
    torch.testing.assert_close(placed.state_dict(), network.state_dict())
    assert isinstance(placed.state_dict(keep_vars=True)["doubt"], nn.Parameter)


def test_a_healed_majority_weighs_no_more_than_the_trusted_and_the_refit_keeps_its_length():
    records, server, pooled = honest_records(4, size=64), new_replica("").module.eval(), []
    cases = {name: Assessment(suspect=name != "c0") for name in records}
    submissions = {name: Submission.of(name, record, None, seed=0) for name, record in records.items()}
    replicas = Replicas(
        {"c0": trained(records["c0"])},
        new_replica,
        dict,
        TrainingSettings(),
        lambda _, p: pooled.extend(p),
        0,
    )
    parts = replicas.contributions(
        {n: r for n, r in records.items() if n != "c0"}, submissions, cases, server
    )
    assert [part.share for part in parts.values()] == pytest.approx([1, 1 / 3, 1 / 3, 1 / 3])
    replicas.refitted({}, submissions, cases)
    assert [(len(part.rows), part.weight) for part in pooled] == [(64, 256)]
