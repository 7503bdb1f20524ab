import numpy as np
import pytest
from numpy.testing import assert_allclose

from healsplit_flwr.aggregation.rules.sparsefed import SparseFed


def test_clips_only_long_updates_and_ignores_sample_counts(make_updates):
    result = SparseFed(clip_norm=5)(make_updates([[30, 40], [1, 0]], counts=[99, 1]), {}, 0)
    assert_allclose(result.delta, [2, 2])
    assert result.notes == {"clipped_share": 0.5}


def test_takes_the_largest_coordinates_of_the_mean_not_of_each_client(make_updates):
    assert_allclose(SparseFed(top_k=1)(make_updates([[9, -2, 1], [-9, -2, 1]]), {}, 0).delta, [0, -2, 0])


def test_momentum_and_residual_build_up_until_a_coordinate_is_applied(make_updates):
    rule, updates = SparseFed(top_k=1, momentum=0.5), make_updates([[3, 2]])
    first = rule(updates, {}, 0)
    second = rule(updates, first.state, 0)
    third = rule(updates, second.state, 0)
    assert_allclose([first.delta, second.delta, third.delta], [[3, 0], [0, 2 + 3], [3 + 4.5, 0]])


@pytest.mark.parametrize("top_k", [1, 7, 40])
def test_without_momentum_everything_is_applied_or_carried_over(random_updates, top_k):
    rule, state, applied, total = SparseFed(top_k=top_k, clip_norm=1e9), {}, 0, 0
    for seed in range(6):
        updates = random_updates(seed)
        result = rule(updates, state, 0)
        assert np.count_nonzero(result.delta) == top_k
        state, applied, total = result.state, applied + result.delta, total + updates.vectors.mean(axis=0)
        assert_allclose(applied + state["residual"], total)


def test_is_the_plain_mean_when_neither_limit_binds(random_updates):
    updates = random_updates(0)
    assert_allclose(SparseFed(clip_norm=1e9)(updates, {}, 0).delta, updates.vectors.mean(axis=0))


def test_clips_to_the_median_norm_by_default(make_updates):
    assert_allclose(SparseFed()(make_updates([[1, 0], [2, 0], [0, 90]]), {}, 0).delta, [1, 2 / 3])
