"""A site's interval, against the exact one for a count of errors under Jeffreys's prior."""

import pytest
import torch
from scipy.stats import beta, binom

from healsplit_flwr.defense.labels import bayes


def interval(errors, samples):
    logs = torch.from_numpy(binom.logpmf(errors, samples, bayes.RATES.numpy())).float()
    (found,) = bayes.error_rates(logs.softmax(0)[None])
    return found


@pytest.mark.parametrize(("errors", "samples"), [(3, 60), (40, 100), (25, 500), (200, 500)])
def test_an_interval_is_that_of_the_beta_distribution(errors, samples):
    found, exact = interval(errors, samples), beta(errors + 0.5, samples - errors + 0.5)
    assert (found.low, found.high) == pytest.approx(exact.interval(0.95), abs=0.005)


@pytest.mark.parametrize("percent", range(2, 60, 3))
def test_a_large_sites_interval_is_no_single_point(percent):
    found = interval(percent * 500, 50_000)
    assert found.low < found.rate < found.high and found.low - 0.001 < percent / 100 < found.high + 0.001
