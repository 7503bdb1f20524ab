from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from healsplit_flwr.aggregation.rules.shieldfl import ShieldFL


def test_weights_by_distance_from_the_suspect_and_steps_by_the_median_norm(make_updates):
    result = ShieldFL()(
        make_updates([[2, 0], [0, 3], [-50, 0], [0, 0]]), {"direction": np.array([1.0, 0])}, 0
    )
    assert result.kept == pytest.approx({"c00": 2 / 3, "c01": 1 / 3})
    assert_allclose(result.state["direction"], [2 / 3, 1 / 3])
    assert_allclose(result.delta, [2, 1])


@pytest.mark.parametrize("seed", range(10))
def test_the_suspect_is_furthest_from_the_mean_direction_then_from_the_last_step(random_updates, seed):
    state, previous = {}, None
    for updates in (random_updates(seed), random_updates(seed + 100)):
        units = updates.vectors / np.linalg.norm(updates.vectors, axis=1, keepdims=True)
        suspect = (units @ (units.mean(axis=0) if previous is None else previous)).argmin()
        result = ShieldFL(step=1)(updates, state, 0)
        assert set(updates.ids) - result.kept.keys() == {updates.ids[suspect]}
        assert_allclose(result.delta, [result.kept.get(client, 0) for client in updates.ids] @ units)
        state, previous = result.state, result.delta


@pytest.mark.parametrize("seed", range(10))
def test_direction_ignores_the_updates_sizes(random_updates, seed):
    updates, rule = random_updates(seed), ShieldFL(step=0.1)
    factors = 10 ** np.random.default_rng(seed).uniform(-6, 6, (len(updates), 1))
    scaled = replace(updates, vectors=updates.vectors * factors)
    assert_allclose(rule(scaled, {}, 0).delta, rule(updates, {}, 0).delta)


def test_copies_of_the_suspect_weigh_nothing_either(make_updates):
    updates = make_updates([[1, 2], [2, 1], [1, 1], [-0.1, -0.7], [-0.3, -2.1]], dtype=np.float32)
    assert ShieldFL()(updates, {}, 0).kept.keys() == {"c00", "c01", "c02"}


def test_a_round_without_movement_keeps_the_direction(make_updates):
    result = ShieldFL()(make_updates([[0, 0], [0, 0]]), {"direction": np.array([1.0, 0])}, 0)
    assert (result.kept, result.state["direction"].tolist()) == ({}, [1, 0])
