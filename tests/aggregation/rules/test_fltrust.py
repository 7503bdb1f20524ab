from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from healsplit_flwr.aggregation.rules.fltrust import FLTrust
from healsplit_flwr.errors import HealSplitError


def test_weights_by_cosine_and_gives_opposite_and_zero_updates_nothing(make_updates):
    result = FLTrust()(make_updates([[7, 0], [3, 4], [-2, 0], [0, 0]], reference=[2, 0]), {}, 0)
    assert result.kept == pytest.approx({"c00": 1 / 1.6, "c01": 0.6 / 1.6})
    assert_allclose(result.delta, [2 * (1 + 0.6 * 0.6) / 1.6, 2 * 0.6 * 0.8 / 1.6])


@pytest.mark.parametrize("seed", range(10))
def test_step_is_bounded_by_the_reference_whatever_the_updates_sizes(random_updates, seed):
    updates = random_updates(seed)
    factors = 10 ** np.random.default_rng(seed).uniform(-6, 6, (len(updates), 1))
    delta = FLTrust()(replace(updates, vectors=updates.vectors * factors), {}, 0).delta
    assert_allclose(delta, FLTrust()(updates, {}, 0).delta)
    assert 0 < np.linalg.norm(delta) <= np.linalg.norm(updates.reference)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("reference", [[-1, 0], [0, 0], [np.nan, 1], [np.inf, 1]])
def test_all_zero_trust_keeps_nobody_and_stays_put(make_updates, reference):
    result = FLTrust()(make_updates([[1, 0], [0, 1], [0, 0]], reference=reference), {}, 0)
    assert (result.delta.tolist(), result.kept) == ([0, 0], {})


def test_needs_a_reference(make_updates):
    with pytest.raises(HealSplitError, match="root-samples"):
        FLTrust()(make_updates([[1]]), {}, 0)
