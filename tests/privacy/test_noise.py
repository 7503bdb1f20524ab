import dp_accounting as oracle
import numpy as np
import pytest
import torch
from opendp import domains, measurements, metrics
from scipy import stats

from healsplit_flwr.privacy import noise


@pytest.mark.parametrize(("epsilon", "delta"), [(0.5, 1e-5), (2, 1e-5), (8, 1e-5), (8, 1e-7)])
def test_a_second_accountant_agrees(epsilon, delta):
    mu = noise.mu_of(epsilon, delta)
    releases = oracle.ComposedDpEvent(
        [oracle.GaussianDpEvent(1 / (mu * share**0.5)) for share in (0.001, 0.04, 0.3, 0.659)]
    )
    renyi = oracle.rdp.RdpAccountant(np.linspace(1.1, 60, 600)).compose(releases).get_epsilon(delta)
    assert 0.995 * epsilon < renyi <= epsilon
    assert 0.88 * epsilon < oracle.get_epsilon_gaussian(1 / mu, delta) < epsilon
    assert noise.epsilon_of(mu, delta) == pytest.approx(epsilon, rel=1e-4)


def test_the_noise_is_gaussian_of_the_stated_size_and_comes_from_no_seed():
    exact = torch.arange(4000.0).view(40, 100)

    def draw():
        torch.manual_seed(0), np.random.seed(0)
        return (noise.with_noise(exact, 3, 0.5) - exact).flatten()

    first, second = draw(), draw()
    assert stats.kstest(first, "norm", (0, 6)).pvalue > 1e-6
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1


def test_opendp_charges_no_more_than_we_do_for_sums_that_round_apart(monkeypatch):
    made, real = [], measurements.make_gaussian
    monkeypatch.setattr(measurements, "make_gaussian", lambda *given: made.append(given[2]) or real(*given))
    noise.with_noise(torch.zeros(100), 1, 0.7)
    space = domains.vector_domain(domains.atom_domain(T="i64")), metrics.l2_distance(T=float)
    assert real(*space, made[0]).map(2.0**24 + 10) <= 0.7**2 / 2


def test_only_what_many_share_is_selected():
    weights = {f"one person's {number}": 1.0 for number in range(3000)} | {"common": 300.0, "usual": 100.0}
    assert noise.select(weights, 0.3, 1e-5) == ["common", "usual"]
    assert noise.select({}, 0.3, 1e-5) == []
