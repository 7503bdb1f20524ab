"""The rules that Flower, NumPy, SciPy or scikit-learn can check, on seeded random updates."""

import numpy as np
import pytest
from flwr.app import ArrayRecord, RecordDict
from flwr.server.strategy.aggregate import aggregate, aggregate_bulyan, aggregate_krum, aggregate_median
from flwr.serverapp.strategy.multikrum import select_multikrum
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist, squareform
from scipy.stats import trim_mean
from sklearn.decomposition import PCA

from healsplit_flwr.aggregation.rules import RULES
from healsplit_flwr.aggregation.rules.vectors import principal_scores, squared_distances

SHAPES = [(3, 0), (7, 1), (10, 1), (11, 2), (16, 3)]


@pytest.fixture(params=SHAPES, ids=lambda shape: f"{shape[1]}-of-{shape[0]}")
def cases(request, random_updates):
    clients, attackers = request.param
    return [(random_updates(seed, clients), attackers) for seed in range(10)]


def flower_results(updates):
    return [([row.copy()], int(count)) for row, count in zip(updates.vectors, updates.counts, strict=True)]


def flower_krum(updates, attackers, keep):
    contents = [RecordDict({"arrays": ArrayRecord([row])}) for row in updates.vectors]
    chosen = select_multikrum(contents, attackers, keep)
    return [row for row, content in enumerate(contents) if any(content is winner for winner in chosen)]


def assert_mean_of(result, updates, rows):
    assert result.kept == pytest.approx({updates.ids[row]: 1 / len(rows) for row in rows})
    assert_allclose(result.delta, updates.vectors[rows].mean(axis=0), atol=1e-12)


def test_fedavg_matches_flower(cases):
    for updates, _ in cases:
        result = RULES["fedavg"]()(updates, {}, 0)
        assert_allclose(result.delta, aggregate(flower_results(updates))[0])
        assert_allclose(list(result.kept.values()), updates.counts / updates.counts.sum())


def test_trimmed_mean_matches_scipy(cases):
    for updates, attackers in cases:
        expected = trim_mean(updates.vectors, (attackers + 0.1) / len(updates))
        assert_allclose(RULES["trimmed-mean"](attackers=attackers)(updates, {}, 0).delta, expected)


def test_median_matches_flower(cases):
    for updates, _ in cases:
        assert_allclose(RULES["median"]()(updates, {}, 0).delta, aggregate_median(flower_results(updates))[0])


def test_krum_matches_flower(cases):
    for updates, attackers in cases:
        result = RULES["krum"](attackers=attackers)(updates, {}, 0)
        assert_mean_of(result, updates, flower_krum(updates, attackers, 1))


@pytest.mark.parametrize("keep", [None, 2])
def test_multi_krum_is_the_plain_mean_of_flowers_choice(cases, keep):
    for updates, attackers in cases:
        result = RULES["multi-krum"](attackers=attackers, keep=keep)(updates, {}, 0)
        assert_mean_of(result, updates, flower_krum(updates, attackers, keep or len(updates) - attackers - 2))


def test_bulyan_matches_flower(cases):
    for updates, attackers in cases:
        result = RULES["bulyan"](attackers=attackers)(updates, {}, 0)
        expected = aggregate_bulyan(flower_results(updates), attackers, aggregate_krum, to_keep=0)[0]
        assert_allclose(result.delta, expected)
        assert len(result.kept) == len(updates) - 2 * attackers


def test_dnc_drops_the_highest_scores_of_sklearns_first_component(cases):
    for updates, attackers in cases:
        scores = PCA(1, svd_solver="full").fit_transform(updates.vectors)[:, 0] ** 2
        result = RULES["dnc"](attackers=attackers)(updates, {}, 0)
        assert_mean_of(result, updates, np.argsort(scores)[: len(updates) - attackers])


def test_distances_and_projection_match_scipy_and_sklearn(cases):
    for updates, _ in cases:
        distances = squared_distances(updates.vectors)
        assert_allclose(distances, squareform(pdist(updates.vectors, "sqeuclidean")))
        expected = PCA(2, svd_solver="full").fit_transform(updates.vectors)
        assert_allclose(pdist(principal_scores(distances, 2)), pdist(expected))
