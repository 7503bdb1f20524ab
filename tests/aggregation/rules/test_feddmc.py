import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.cluster import AgglomerativeClustering
from sklearn.decomposition import PCA

from healsplit_flwr.aggregation.rules.feddmc import FedDMC


def kept_rows(result):
    return [int(client[1:]) for client in result.kept]


@pytest.mark.parametrize("components", [2, 10])
@pytest.mark.parametrize("seed", range(10))
def test_without_noise_keeps_the_larger_of_sklearns_two_ward_clusters(random_updates, seed, components):
    updates = random_updates(seed)
    points = PCA(components, svd_solver="full").fit_transform(updates.vectors)
    labels = AgglomerativeClustering(2, linkage="ward").fit_predict(points)
    rows = np.flatnonzero(labels == np.bincount(labels).argmax())
    result = FedDMC(components=components, min_cluster=1)(updates, {}, 0)
    assert kept_rows(result) == rows.tolist()
    assert_allclose(result.delta, updates.vectors[rows].mean(axis=0))


@pytest.mark.parametrize(
    ("points", "kept"),
    [
        pytest.param([0, 1, 2, 3, 4, 5, 50, 51, 52, 900], 6, id="an outlier does not hide a cluster"),
        pytest.param([0, 1, 2, 3, 4, 50, 51, 52, 53, 54], 10, id="no child is a majority"),
        pytest.param([4**power for power in range(10)], 5, id="shedding stops at half"),
        pytest.param([0, 9], 1, id="a tie goes to the lowest id"),
        pytest.param([0, 3, 50, 51], 2, id="a tie of pairs goes to the lowest id"),
    ],
)
def test_walks_down_the_merge_tree(make_updates, points, kept):
    assert kept_rows(FedDMC()(make_updates([[point] for point in points]), {}, 0)) == list(range(kept))


def test_a_good_history_outweighs_one_bad_round_and_survives_absence(make_updates):
    updates = make_updates([[0], [1], [2], [3], [50], [51], [52]])
    history = {"c00": 0.1, "c06": 0.9, "absent": 0.3}
    result = FedDMC()(updates, {"trust": history}, 0)
    assert kept_rows(result) == [1, 2, 3, 6]
    assert result.state["trust"] == pytest.approx(
        {"c00": 0.28, "c01": 0.6, "c02": 0.6, "c03": 0.6, "c04": 0.4, "c05": 0.4, "c06": 0.72, "absent": 0.3}
    )


def test_keeps_nobody_when_nobody_is_trusted(make_updates):
    result = FedDMC()(make_updates([[1], [2]]), {"trust": {"c00": 0, "c01": 0}}, 0)
    assert (result.delta.tolist(), result.kept) == ([0], {})
