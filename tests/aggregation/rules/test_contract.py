"""What every rule promises."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from healsplit_flwr.aggregation.rules import RULES, Updates, build_rule, vectors

OPTIONS = {"sparsefed": {"top-k": 9, "momentum": 0.5, "clip-norm": 8}, "dnc": {"coordinates": 9}}


@pytest.fixture(params=RULES)
def rule(request):
    return build_rule(request.param, OPTIONS.get(request.param, {}), clients=11, attackers=2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_result_has_the_updates_type_and_shares_that_sum_to_one(rule, random_updates, dtype):
    updates = random_updates(0, dtype=dtype)
    result = rule(updates, {}, 0)
    assert (result.delta.shape, result.delta.dtype) == ((40,), dtype)
    assert result.delta.any()
    assert result.kept.keys() <= set(updates.ids)
    assert sum(result.kept.values()) == pytest.approx(1)


def test_inputs_are_neither_modified_nor_shared_with_the_result(rule, random_updates):
    state = rule(random_updates(0), {}, 0).state
    updates = random_updates(1)
    before = copy.deepcopy((vars(updates), state))
    result = rule(updates, state, 1)
    assert_equal((vars(updates), state), before)
    assert not np.shares_memory(result.delta, updates.vectors)


def test_client_order_does_not_matter_even_with_ties(rule, random_updates):
    state, shuffled_state = {}, {}
    for seed in range(4):
        updates = random_updates(seed)
        updates = replace(updates, vectors=updates.vectors[[0, 0, 0, 1, 1, 2, 3, 4, 5, 6, 7]])
        order = np.random.default_rng(seed).permutation(11)
        ids = tuple(updates.ids[row] for row in order)
        shuffled = Updates(ids, updates.vectors[order], updates.counts[order], updates.reference)
        expected, result = rule(updates, state, seed), rule(shuffled, shuffled_state, seed)
        assert_array_equal(result.delta, expected.delta)
        assert result.kept == expected.kept
        state, shuffled_state = expected.state, result.state


def test_working_in_blocks_changes_nothing(rule, random_updates, monkeypatch):
    expected = rule(random_updates(0), {}, 0)
    monkeypatch.setattr(vectors, "_BLOCK_VALUES", 11 * 7)
    assert_allclose(rule(random_updates(0), {}, 0).delta, expected.delta)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("clients", [0, 1, 2, 3, 4])
def test_a_round_that_most_clients_miss_is_served_or_reported(rule, random_updates, clients):
    state = rule(random_updates(0), {}, 0).state
    updates = random_updates(1, clients)
    result = rule(replace(updates, reference=updates.vectors.sum(axis=0)), state, 0)
    assert result.delta.shape == (40,)
    if clients < rule.fewest_clients:
        assert (result.kept, result.notes["too_few_clients"]) == ({}, 1)
        assert not result.delta.any()
        assert_equal(result.state, state)
    else:
        assert result.kept
        assert np.isfinite(result.delta).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0.0, 0.5])
def test_unanimous_clients_get_their_update(rule, make_updates, value):
    result = rule(make_updates(np.full((11, 4), value), reference=np.full(4, value)), {}, 0)
    assert_allclose(result.delta, value)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [name for name in RULES if name != "fedavg"])
def test_defenses_contain_two_updates_of_the_largest_finite_size(name, random_updates, dtype):
    updates = random_updates(0, dtype=dtype)
    poisoned = updates.vectors.copy()
    poisoned[[2, 5]] = np.finfo(dtype).max
    result = build_rule(name, {}, clients=11, attackers=2)(replace(updates, vectors=poisoned), {}, 0)
    assert 0 < np.linalg.norm(result.delta) < 20


def test_one_huge_update_does_not_blur_the_distances_between_the_others():
    distances = vectors.squared_distances(np.array([[1e30, 0], [1, 1], [1, 1.5], [4, 5]], np.float32))
    assert_array_equal(distances[1, 1:], [0, 0.25, 25])


def test_ties_go_to_the_lowest_id(make_updates):
    assert RULES["krum"](attackers=0)(make_updates([[9], [1], [0]]), {}, 0).kept == {"c01": 1}


def test_fedavg_keeps_nobody_without_samples(make_updates):
    result = RULES["fedavg"]()(make_updates([[1], [2]], counts=[0, 0]), {}, 0)
    assert (result.delta.tolist(), result.kept) == ([0], {})
