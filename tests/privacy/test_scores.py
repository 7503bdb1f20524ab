import pytest
import torch
from sklearn import metrics

from healsplit_flwr.privacy.ledger import Terms
from healsplit_flwr.privacy.scores import count_answers, pool_answers
from healsplit_flwr.support.seeds import generator


def counted(size, classes):
    labels = torch.randint(classes, (size,), generator=(rng := generator(size)))
    logits = torch.randn(size, classes, generator=rng) + 1.5 * torch.eye(classes)[labels]
    sums = count_answers(logits, labels, torch.arange(size))
    return logits, labels, {name: exact.tolist() for name, (exact, *_) in sums.items()}


@pytest.mark.parametrize("classes", [2, 5])
def test_without_noise_the_scores_are_scikit_learns_whatever_another_site_sends(classes):
    logits, labels, counts = counted(4000, classes)
    junk = [None, {"overall": [1, 2]}, counts | {"overall": [float("nan"), 1]}, counts | {"by class": "x"}]
    scores = pool_answers([(Terms(epsilon=8), answer) for answer in (counts, *junk)], classes)
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(labels, logits.argmax(1)))
    assert scores["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(labels, logits.argmax(1))
    )
    if classes == 2:
        assert scores["auc"] == pytest.approx(metrics.roc_auc_score(labels, logits.diff()[:, 0]), abs=0.02)


def test_a_score_that_the_noise_would_swamp_is_left_out():
    few, some = (pool_answers([(Terms(epsilon=8), counted(size, 2)[2])], 2) for size in (20, 100))
    assert few["accuracy"] is None and some["accuracy"] and some["balanced_accuracy"] is None
