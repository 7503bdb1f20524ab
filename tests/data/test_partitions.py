import numpy as np
import pytest

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.data.partitions import partition
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.types import Task

LABELS = np.arange(4400) % 4
TRAIN = np.arange(400, 4400)
TASK = Task(tuple("abcd"), 1, 28, (0.5,), (0.25,))
DATA = Dataset(TASK, np.empty(0), LABELS, TRAIN, np.arange(200), np.arange(200, 400), np.full(4400, ""))


def counts(**options):
    shards = partition(DATA, DataSettings(root_samples=0, **options))
    return np.array([np.bincount(LABELS[rows], minlength=4) for rows in shards.clients])


@pytest.mark.parametrize("clients", [1, 3, 10, 1000])
@pytest.mark.parametrize("rule", ["iid", "q", "dirichlet"])
def test_every_training_sample_and_no_other_is_dealt_once(rule, clients):
    shards = partition(DATA, DataSettings(partition=rule, clients=clients, root_samples=20))
    assert len(shards.clients) == clients and np.bincount(LABELS[shards.root]).tolist() == [5] * 4
    assert np.array_equal(np.sort(np.concatenate([*shards.clients, shards.root])), TRAIN)


@pytest.mark.parametrize("rule", ["iid", "q", "dirichlet"])
def test_the_seed_decides(rule):
    first, again, other = (counts(partition=rule, seed=seed).tolist() for seed in (0, 0, 1))
    assert first == again != other


def test_iid_shards_are_equal():
    assert counts(clients=8).sum(1).tolist() == [500] * 8


@pytest.mark.parametrize("q", [0.25, 0.7, 1.0])
def test_q_is_the_share_of_a_class_in_its_own_group(q):
    by_group = counts(partition="q", q=q, clients=8).reshape(2, 4, 4).sum(0)
    assert by_group.trace() / 4000 == pytest.approx(q, abs=0.03)


def test_dirichlet_defaults_to_one_half():
    assert counts(partition="dirichlet").tolist() == counts(partition="dirichlet", alpha=0.5).tolist()


@pytest.mark.parametrize("alpha", [0.01, 1e-300])
def test_a_small_alpha_ends_and_leaves_clients_empty(alpha):
    sizes = counts(partition="dirichlet", alpha=alpha, clients=50).sum(1)
    assert sizes.sum() == 4000 and np.count_nonzero(sizes == 0) > 25


def test_a_large_alpha_is_even():
    assert counts(partition="dirichlet", alpha=1e300, clients=4).min() > 200


def test_more_clients_than_samples():
    with pytest.raises(HealSplitError, match="only 4,000 training samples for 4,001 clients"):
        counts(clients=4001)


def test_an_odd_site_holds_its_multiple_or_a_class_alone():
    assert counts(clients=3, odd_site={"size": 8}).sum(1).tolist() == [3200, 400, 400]
    assert counts(clients=3, odd_site={"sole_class": "c"})[:, 2].tolist() == [1000, 0, 0]
    with pytest.raises(HealSplitError, match="Choices: a, b, c, d"):
        counts(odd_site={"sole_class": "e"})
    with pytest.raises(HealSplitError, match="needs the partition iid"):
        counts(partition="q", odd_site={"size": 2})
