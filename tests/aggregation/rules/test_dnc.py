import numpy as np
import pytest
from numpy.testing import assert_allclose

from healsplit_flwr.aggregation.rules.dnc import DnC


@pytest.fixture
def updates(make_updates):
    """Each of the first three clients stands out in one coordinate."""
    return make_updates(np.eye(8, 3) * 9 + 1)


def test_the_seed_picks_the_coordinates_but_whole_updates_are_averaged(updates):
    dropped = set()
    for seed in range(20):
        result = DnC(coordinates=1)(updates, {}, seed)
        kept = [client in result.kept for client in updates.ids]
        assert_allclose(result.delta, updates.vectors[kept].mean(axis=0))
        dropped.add(tuple(set(updates.ids) - result.kept.keys()))
    assert dropped == {("c00",), ("c01",), ("c02",)}


def test_a_client_must_survive_every_pass(updates):
    assert DnC(coordinates=1, passes=30)(updates, {}, 0).kept.keys() == set(updates.ids[3:])


@pytest.mark.parametrize(("factor", "attackers", "dropped"), [(1.5, 3, 5), (0.28, 25, 7), (2, 2, 4)])
def test_drops_the_factor_times_the_attackers_rounded_up(random_updates, factor, attackers, dropped):
    result = DnC(filter_factor=factor, attackers=attackers)(random_updates(0, clients=60), {}, 0)
    assert len(result.kept) == 60 - dropped
