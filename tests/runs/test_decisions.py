import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics
from sklearn.calibration import calibration_curve

from healsplit_flwr.runs.decisions import NAMES, gain, score


def drawn(rng, samples, classes, *, shift=0.0, sharpness=1.0, ties=False):
    """Labels follow the probabilities exactly if `sharpness` is 1."""
    logits = 1.3 * rng.normal(size=(samples, classes)) + shift * (np.arange(classes) == 0)
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return softmax(sharpness * (logits.round() if ties else logits), axis=1), labels


@pytest.mark.parametrize("seed", range(12))
def test_every_score_is_that_of_scikit_learn(seed):
    rng, classes, positive = np.random.default_rng(seed), (2, 2, 5)[seed % 3], int(seed % 3 != 1)
    chances, labels = drawn(rng, rng.integers(80, 400), classes, shift=seed % 4, ties=seed % 2)
    found = score(chances, labels, positive)
    if classes == 2:
        true, claimed = labels == positive, chances[:, positive]
        ranked = true, claimed
    else:
        true, claimed = labels == chances.argmax(1), chances.max(1)
        ranked = np.eye(classes)[labels], chances
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(*ranked), abs=1e-12)
    assert found["average_precision"] == pytest.approx(metrics.average_precision_score(*ranked), abs=1e-12)
    assert found["log_loss"] == pytest.approx(metrics.log_loss(labels, chances), abs=1e-12)
    seen, said = calibration_curve(true, claimed, n_bins=10, strategy="quantile")
    edges = np.percentile(claimed, np.linspace(0, 100, 11))[1:-1]
    sizes = np.unique((claimed[:, None] > edges).sum(1), return_counts=True)[1]
    assert found["calibration_error"] == pytest.approx(np.average(abs(seen - said), weights=sizes))


@pytest.mark.parametrize(("classes", "shift", "sharpness"), [(2, 0, 1), (2, 4.5, 1), (4, 1, 2)])
def test_intervals_hold_the_score_of_a_huge_test_set_and_are_no_wider_than_needed(classes, shift, sharpness):
    rng = np.random.default_rng(0)
    true = score(*drawn(rng, 200_000, classes, shift=shift, sharpness=sharpness))
    tries = [score(*drawn(rng, 800, classes, shift=shift, sharpness=sharpness)) for _ in range(150)]
    for name in NAMES:
        low, high = np.array([found["intervals"][name] for found in tries]).T
        assert np.mean((low <= true[name]) & (true[name] <= high)) >= 0.89, name
        assert np.mean(high - low) < 2 * 3.92 * np.std([found[name] for found in tries]), name


def test_a_perfect_ranking_of_few_samples_is_not_sure():
    chances = np.array([0.1, 0.2, 0.3, 0.7, 0.8, 0.9])
    found = score(np.stack([1 - chances, chances], 1), np.array([0, 0, 0, 1, 1, 1]))
    assert found["auc"] == found["intervals"]["auc"][1] == 1 and found["intervals"]["auc"][0] < 0.5


def test_what_is_undefined_is_none():
    nothing = dict.fromkeys(NAMES) | {"intervals": {}}
    assert score(np.zeros((0, 2)), np.zeros(0, int)) == nothing
    assert score(np.full((2, 2), np.nan), np.array([0, 1])) == nothing
    alike = score(np.array([[1.0, 0.0], [0.5, 0.5]]), np.array([1, 1]))
    assert alike["auc"] is alike["average_precision"] is None
    assert alike["log_loss"] == pytest.approx(metrics.log_loss([1, 1], [[1, 0], [0.5, 0.5]], labels=[0, 1]))


def test_a_class_without_test_samples_is_left_out_of_the_mean():
    chances, labels = drawn(np.random.default_rng(0), 90, 3)
    chances, labels = chances[labels != 1], labels[labels != 1]
    each = [metrics.roc_auc_score(labels == label, chances[:, label]) for label in (0, 2)]
    assert score(chances, labels)["auc"] == pytest.approx(np.mean(each))


@pytest.mark.parametrize("classes", [2, 4])
def test_twenty_like_images_of_each_patient_make_no_interval_narrower_than_one_does(classes):
    chances, labels = drawn(np.random.default_rng(0), 300, classes)
    patients, rival = np.arange(300).repeat(20), chances[::-1]
    once, often = score(chances, labels), score(chances[patients], labels[patients], patients=patients)
    for name in NAMES:
        assert often["intervals"][name] == pytest.approx(once["intervals"][name], abs=0.002), name
    lead = gain(chances[patients], rival[patients], labels[patients], patients)
    assert lead == pytest.approx(gain(chances, rival, labels, np.arange(300)))
