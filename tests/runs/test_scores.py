import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, confusion_matrix, recall_score

from healsplit_flwr.runs.scores import classification, detection, poison_by_class, verdict_lines
from healsplit_flwr.types import Verdict


@given(st.integers(0, 10_000))
def test_accuracies_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truth, answers = rng.choice(4, 50, p=[0.7, 0.2, 0.1, 0]), rng.integers(4, size=50)
    scores = classification(confusion_matrix(truth, answers, labels=range(4)))
    assert scores["accuracy"] == pytest.approx(accuracy_score(truth, answers))
    assert scores["balanced_accuracy"] == pytest.approx(
        recall_score(truth, answers, labels=np.unique(truth), average="macro")
    )
    assert scores["majority_rate"] == np.bincount(truth).max() / 50


def test_detection_worked_on_paper():
    verdicts = {
        "caught": Verdict("healed", "", (0, 1, 2)),
        "missed": Verdict("kept"),
        "wronged": Verdict("excluded", "", (5,)),
        "late": Verdict("failed"),
        "fine": Verdict("kept"),
    }
    truth = {"caught": {1: 0, 2: 1, 3: 1}, "missed": {0: 1, 1: 2}}
    assert poison_by_class(verdicts, truth, 3) == {"poisoned": [1, 3, 1], "flagged_poisoned": [1, 1, 0]}
    audit = verdict_lines(1, verdicts, dict.fromkeys(verdicts, 10), truth, applied=True)
    assert detection(audit, inspects_samples=True) == {
        "detection": {"precision": 2 / 4, "recall": 2 / 5},
        "clients": {"attackers_caught": 1 / 2, "honest_suspected": 1 / 2},
    }


@pytest.mark.parametrize(
    ("verdict", "caught"),
    [
        (Verdict("failed"), None),
        (Verdict("repaired", "", (0,)), 0),
        (Verdict("repaired", "", tuple(range(8))), 1),
        (Verdict("excluded"), 1),
    ],
)
def test_neither_a_failed_round_nor_one_repaired_sample_catches_an_attacker(verdict, caught):
    lines = verdict_lines(1, {"a": verdict}, {"a": 50}, {"a": dict.fromkeys(range(10), 0)}, applied=True)
    assert detection(lines, inspects_samples=True)["clients"]["attackers_caught"] == caught


def test_what_is_unknown_is_null():
    scores = detection(
        verdict_lines(1, {"a": Verdict("healed", "", (1,))}, {"a": 5}, None, applied=True),
        inspects_samples=True,
    )
    assert {*scores["detection"].values(), *scores["clients"].values(), *classification(None).values()} == {
        None
    }
