import math

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import gaussian_kde
from sklearn.neighbors import kneighbors_graph

from healsplit_flwr.defense.graph.features import Shortener
from healsplit_flwr.defense.graph.neighbors import among, mutual_graph, nearest, union_graph
from healsplit_flwr.defense.graph.tas import masked_median
from healsplit_flwr.defense.graph.threshold import NO_VALLEY, adaptive_threshold, density
from healsplit_flwr.defense.graph.walk import degrees, pagerank
from healsplit_flwr.support.seeds import generator

seeds = st.integers(0, 10_000)


def cloud(seed, count=40, width=5):
    return torch.randn(count, width, generator=generator(seed), dtype=torch.float64)


def test_weights_worked_on_paper():
    # Nearest neighbors 0->1, 1->0 and 3->1 have squared lengths 1, 1 and 4. So sigma^2 = 1 and gamma = 1/2.
    neighbors = among(torch.tensor([[0.0], [1.0], [3.0]]), k=1)
    near, far = math.exp(-0.5), math.exp(-2)
    assert np.allclose(mutual_graph(neighbors).toarray(), [[0, near, 0], [near, 0, 0], [0, 0, 0]])
    assert np.allclose(union_graph(neighbors).toarray(), [[0, near, 0], [near, 0, far], [0, far, 0]])


@given(seeds, st.integers(1, 8))
def test_edges_match_scikit_learn(seed, k):
    points = cloud(seed)
    directed = kneighbors_graph(points.numpy(), k).toarray() > 0
    assert ((mutual_graph(among(points, k)).toarray() > 0) == (directed & directed.T)).all()
    assert ((union_graph(among(points, k)).toarray() > 0) == (directed | directed.T)).all()


def test_neighbors_come_from_other_groups_even_when_few_are_left():
    points, groups = cloud(0, count=6), torch.tensor([0, 0, 0, 0, 1, 1])
    found = nearest(points, points, 4, query_groups=groups, groups=groups)
    assert ((found.weights(0.1).toarray() > 0) == (groups[:, None] != groups).numpy()).all()


@given(seeds, st.floats(0.3, 0.9))
def test_pagerank_matches_networkx(seed, damping):
    graph = union_graph(among(cloud(seed), 4))
    teleports = np.random.default_rng(seed).dirichlet(np.ones(40), size=2).T
    ranks = pagerank(graph, teleports, damping=damping, steps=250)
    for walk in range(2):
        start = dict(enumerate(teleports[:, walk]))
        expected = nx.pagerank(nx.from_scipy_sparse_array(graph), damping, start, max_iter=999, tol=1e-13)
        assert np.allclose(ranks[:, walk], [expected[node] for node in range(40)], atol=1e-9)


def test_an_isolated_node_keeps_only_its_restart():
    graph = mutual_graph(among(torch.tensor([[0.0], [1.0], [3.0]]), k=1))
    assert np.allclose(pagerank(graph, np.ones((3, 1)), damping=0.8, steps=50)[:, 0], [1, 1, 0.2])


def test_shortening_keeps_distances_within_the_pools_span_and_keeps_noise_far():
    pool = (cloud(1, 300, 20) @ cloud(2, 20, 600)).float()
    noise = cloud(3, 5, 600).float() * 10
    short = Shortener(pool)
    assert np.allclose(
        cdist(short.queries(pool[:9]), short.points(pool[9:])), cdist(pool[:9], pool[9:]), rtol=1e-3
    )
    assert np.allclose(cdist(short.queries(noise), short.points(pool)), cdist(noise, pool), rtol=1e-3)


@given(seeds)
def test_masked_median_matches_numpy(seed):
    values = cloud(seed, 6, 7)
    mask = torch.rand(6, 7, generator=generator(seed, "mask")) < 0.5
    expected = [
        np.median(row[keep]) if keep.any() else 0
        for row, keep in zip(values.numpy(), mask.numpy(), strict=True)
    ]
    assert np.allclose(masked_median(values, mask), expected)


def test_density_matches_scipy_away_from_the_ends():
    rng = np.random.default_rng(0)
    scores = np.concatenate([rng.normal(0.32, 0.02, 40), rng.normal(0.68, 0.02, 60)])
    grid, heights = density(scores)
    assert np.allclose(heights, gaussian_kde(scores)(grid), atol=0.04)


@pytest.mark.parametrize("poisoned", [20, 200, 450])
def test_the_threshold_separates_two_modes(poisoned):
    rng = np.random.default_rng(poisoned)
    scores = np.concatenate([rng.uniform(0, 0.1, poisoned), rng.uniform(0.8, 1, 1000 - poisoned)])
    assert (scores < adaptive_threshold(scores, rho=0.6)).sum() == poisoned


def test_rho_caps_the_flagged_share():
    scores = np.concatenate([np.linspace(0, 0.1, 500), np.linspace(0.9, 1, 500)])
    assert (scores < adaptive_threshold(scores, rho=0.2)).mean() == pytest.approx(0.2)


@pytest.mark.parametrize("scores", [np.ones(50), np.random.default_rng(0).normal(0.8, 0.03, 500)])
def test_one_mode_has_no_valley_and_flags_nothing(scores):
    assert adaptive_threshold(scores, rho=0.6) == NO_VALLEY < scores.min()


def test_a_node_whose_edges_have_all_but_vanished_is_isolated():
    graph = sparse.csr_array(np.array([[0, 1, 1e-42], [1, 0, 0], [1e-42, 0, 0]], np.float32))
    assert np.isfinite(
        pagerank(graph, np.eye(3, dtype=np.float32), damping=0.85, steps=5) / degrees(graph)
    ).all()
