import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics
from sklearn.calibration import calibration_curve

from healsplit_flwr.runs.assessment import Predictions, assess, positive_class
from healsplit_flwr.runs.scores import best_round
from healsplit_flwr.runs.thresholds import Goal, Unreachable, choose

CLASSES = ["no", "yes"]


def drawn(seed, samples, classes=2, digits=9):
    rng = np.random.default_rng(seed)
    logits = 1.5 * rng.normal(size=(samples, classes))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return Predictions(softmax(logits.round(digits), axis=1), labels)


def details(test, validation, **options):
    return {"classes": CLASSES} | assess(test, validation, {}, CLASSES, **options)["details"]


@pytest.mark.parametrize("digits", [0, 9])
def test_the_curves_are_scikit_learns(digits):
    test = drawn(0, 180, digits=digits)
    curves, pair = details(test, test)["curves"], (test.labels, test.probabilities[:, 1].round(12))
    assert np.allclose(curves["roc"], metrics.roc_curve(*pair, drop_intermediate=False)[:2], atol=1e-4)
    precision, recall, _ = metrics.precision_recall_curve(*pair)
    assert np.allclose(
        np.array(curves["precision_recall"])[:, :0:-1], [recall[:-1], precision[:-1]], atol=1e-4
    )
    if digits:
        true, claimed = calibration_curve(*pair, n_bins=10, strategy="quantile")
        assert np.allclose(curves["reliability"][:2], [claimed, true], atol=1e-6)


def test_with_many_classes_the_areas_under_the_curves_are_the_scores():
    test = drawn(0, 3000, 5)
    found = assess(test, test, {}, list("abcde"))
    for curve, name in (("roc", "auc"), ("precision_recall", "average_precision")):
        x, y = found["details"]["curves"][curve]
        assert np.trapezoid(y, x) == pytest.approx(found["metrics"][name], abs=0.005)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("positive", [0, 1])
def test_no_other_threshold_does_better(seed, positive):
    validation, test = drawn(seed, 150, digits=seed % 3), drawn(99, 200)
    scores, hits = validation.probabilities[:, positive].round(12), validation.labels == positive
    precision, recall, _ = metrics.precision_recall_curve(hits, scores)
    false, true, _ = metrics.roc_curve(hits, scores, drop_intermediate=False)
    stored = details(test, validation)
    sensitive = choose(stored, Goal(CLASSES[positive], "sensitivity", 0.9))
    assert sensitive.validation["specificity"].value == pytest.approx(1 - false[true >= 0.9].min())
    precise = choose(stored, Goal(CLASSES[positive], "precision", 0.75))
    assert precise.validation["sensitivity"].value == pytest.approx(recall[precision >= 0.75].max())
    said = test.probabilities[:, positive] >= precise.threshold.probability
    assert precise.test["precision"].value == pytest.approx(np.mean(test.labels[said] == positive))
    assert (
        choose(details(drawn(5, 40), validation), Goal(CLASSES[positive], "precision", 0.75)).threshold
        == precise.threshold
    )


def test_a_model_that_says_the_same_of_all_has_one_threshold():
    flat = Predictions(np.full((40, 2), 0.5), np.arange(40) % 2)
    assert choose(details(flat, flat), Goal("yes", "sensitivity", 0.1)).threshold.probability == 0
    with pytest.raises(Unreachable, match=r"The most is 50\.0%"):
        choose(details(flat, flat), Goal("yes", "precision", 0.6))
    with pytest.raises(Unreachable, match="validation samples of both classes"):
        choose(details(flat, flat.take(slice(0))), Goal("yes", "precision", 0.6))


@pytest.mark.parametrize("seed", range(20))
def test_nothing_private_covers_fewer_than_ten_samples_even_by_subtraction(seed):
    rng = np.random.default_rng(seed)
    sites = {
        str(n): drawn(seed + n, size, digits=seed % 3)
        for n, size in enumerate(rng.choice([0, 1, 4, 9, 30, 90], 5))
    }
    test, validation = Predictions.joined([*sites.values()]), drawn(seed, rng.integers(60))
    found = assess(test, validation, sites, CLASSES, private=True)
    told = [len(sites[name].labels) for name in found["sites"]]
    groups, curves = [*told], found["details"].get("curves", {})
    groups += [len(test.labels) - sum(told)] * (found["metrics"]["log_loss"] is not None)
    groups += curves.get("reliability", [[]])[-1]
    if "roc" in curves:
        groups += np.diff(np.bincount(test.labels) @ curves["roc"]).round().tolist()
    for split, counts in found["details"].get("thresholds", {}).items():
        groups += np.diff(np.sum(counts, axis=0)).tolist() if split != "values" else []
    assert not [size for size in groups if 0 < size < 10]
    assert ("validation_log_loss" in found["metrics"]) == (len(validation.labels) >= 10)


def test_a_sites_only_positive_is_not_ranked_in_private():
    site = Predictions(drawn(0, 50).probabilities, (np.arange(50) == 7).astype(int))
    for private in (False, True):
        own = assess(site, site, {"a": site}, CLASSES, private=private)["sites"]["a"]
        assert (own["auc"] is None) == ("auc" not in own["intervals"]) == private and own["log_loss"]


def test_the_positive_class():
    assert positive_class(["0", "1"], np.array([1, 9])) == positive_class(["a", "b"], np.array([5, 5])) == 1
    assert positive_class(["ill", "well"], np.array([1, 9])) == 0
    assert positive_class(["ill", "well"], np.array([1, 9]), "well") == 1


@pytest.mark.parametrize("wrong", [0, 0.4])
def test_wrong_validation_labels_do_not_make_an_untrained_round_the_best(wrong):
    rng, (chances, labels) = np.random.default_rng(1), drawn(0, 4000, 10).pair
    given = np.where(rng.random(4000) < wrong, (labels + rng.integers(1, 10, 4000)) % 10, labels)
    logits, lines = np.log(chances), []
    timid, right, overfitted = 0.45 * (logits + 0.5 * rng.normal(size=logits.shape)), logits, 3 * logits
    for number, own in enumerate((timid, right, overfitted), 1):
        held = Predictions(softmax(own, axis=1), given)
        scores = assess(held.take(slice(0)), held, {}, list("abcdefghij"))["metrics"]
        lines.append({"round": number, "validation_accuracy": 0.5 + number / 1000} | scores)
    assert min(lines, key=lambda line: line["validation_log_loss"])["round"] == (1 if wrong else 2)
    assert best_round(lines)["round"] == 2 and best_round(lines, by_loss=False)["round"] == 3


def best(accuracy, loss, plain=None, flagged=0):
    """Against a round with 0.8 and 0.5. With 400 samples, that accuracy's standard error is 0.02."""
    names = "accuracy", "tolerant_loss", "log_loss", "samples"
    lines = [
        {"round": number, "by_class": {"flagged": [flagged]}}
        | {f"validation_{name}": value for name, value in zip(names, values, strict=True)}
        for number, values in enumerate([(0.8, 0.5, 0.5, 400), (accuracy, loss, plain or loss, 400)], 1)
    ]
    return best_round(lines)["round"]


def test_a_clearly_more_accurate_round_wins_whatever_its_loss():
    assert [best(0.819, 0.6), best(0.821, 0.6), best(0.781, 0.4), best(0.779, 0.4)] == [1, 2, 2, 1]
    assert [best(0.8, 0.5), best(0.801, None), best(0.799, None)] == [2, 2, 1]


def test_a_healed_model_is_not_punished_for_being_surer_than_dirty_validation_labels():
    overfitted, on_clean_labels = best(0.81, 0.6, plain=1.2), best(0.81, 0.6, flagged=50)
    assert (overfitted, on_clean_labels, best(0.81, 0.6, plain=1.2, flagged=50)) == (1, 1, 2)


@pytest.mark.parametrize("sought", CLASSES)
def test_repeating_a_patients_sample_does_not_narrow_a_thresholds_intervals(sought):
    once, goal = drawn(0, 120), Goal(sought, "sensitivity", 0.8)
    rows = np.repeat(np.arange(120), np.where(once.labels, 5, 1))
    repeated = Predictions(*once.take(rows).pair, rows)
    plain, found = (choose(details(part, once), goal).test for part in (once, repeated))
    assert np.allclose(*([rates["sensitivity"], rates["specificity"]] for rates in (plain, found)))
