import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from healsplit_flwr.auditing.duplicates import duplicate_scores
from healsplit_flwr.auditing.findings import find_issues
from healsplit_flwr.auditing.outliers import outlier_scores
from healsplit_flwr.defense.labels import batching
from healsplit_flwr.defense.labels.auditor import Auditor, SiteSamples
from healsplit_flwr.defense.labels.audits import Audits
from healsplit_flwr.defense.labels.batching import AuditContext
from healsplit_flwr.defense.labels.heads import Heads
from healsplit_flwr.defense.labels.relabel import LabelErrors
from healsplit_flwr.defense.labels.soft_labels import SoftLabels
from healsplit_flwr.defense.labels.vote_history import VoteHistory
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import ISSUES, Deposit, Record

CLASSES = 5


def blobs(seed, size=2400, clarity=3.0):
    rng = generator(seed)
    truth = torch.randint(CLASSES, (size,), generator=rng)
    return torch.randn(size, 24, generator=rng) + clarity * torch.eye(CLASSES, 24)[truth] + 1, truth


def auditor(features, labels, sites=6, classes=CLASSES):
    parts = zip(features.chunk(sites), labels.chunk(sites), strict=True)
    return Auditor(
        {str(n): SiteSamples(x, y, torch.zeros(len(y)), y) for n, (x, y) in enumerate(parts)}, classes, seed=0
    )


def findings(features, labels, sites, words):
    deposits, sketches = {}, {}
    for site, rows in enumerate(torch.arange(len(labels)).chunk(sites) if isinstance(sites, int) else sites):
        deposits[str(site)] = Deposit(Record(features[rows], labels[rows]), rows, b"")
        sketches[str(site)] = functional.pad(words[rows], (0, 1))
    return find_issues(
        Audits(), deposits, sketches, AuditContext(nn.Identity(), CLASSES, LabelErrors(), 0), frozen=True
    )


def random_words(size, seed=0):
    return torch.randint(-(2**63), 2**63 - 1, (size, 4), generator=generator(seed))


def test_the_heads_match_discriminant_analysis_without_their_own_fold():
    features, labels = blobs(0, 90)
    features, folds = functional.normalize(features), torch.arange(90) % 3
    found = Heads(features, folds, torch.ones(90, dtype=torch.bool)).scores(
        functional.one_hot(labels).float()
    )
    x, y = features[folds != 1].double().numpy(), labels[folds != 1].numpy()
    means = np.stack([x[y == label].mean(0) for label in range(CLASSES)])
    weights = np.linalg.solve(x.T @ x - 0.8 * means[y].T @ means[y] + 1.5 * np.eye(24), means.T)
    expected = features[folds == 1].numpy() @ weights - (means * weights.T).sum(1) / 2
    np.testing.assert_allclose(found[folds == 1], expected, atol=2e-4)


@pytest.mark.parametrize(("sites", "room"), [(1, 9999), (6, 9999), (6, 1300)])
@pytest.mark.parametrize("shift", [True, False])
def test_scores_are_near_the_exact_posterior_and_calibrated(sites, room, shift, monkeypatch):
    monkeypatch.setattr(batching, "MOST_VALUES", 64 * room)
    features, truth = blobs(1)
    rng, eye = generator(2), torch.eye(CLASSES)
    table = 0.7 * eye + 0.3 * (eye.roll(1, 1) if shift else (1 - eye) / (CLASSES - 1))
    labels = torch.multinomial(table[truth], 1, generator=rng)[:, 0]
    exact = functional.normalize((3 * features[:, :CLASSES]).softmax(1) * table[:, labels].T, p=1)
    best = 1 - exact.gather(1, labels[:, None])[:, 0] > 0.5
    scores = torch.zeros(len(labels))
    found = findings(features, labels, sites, random_words(len(labels)))
    for rows, own in zip(torch.arange(len(labels)).chunk(sites), found.values(), strict=True):
        chosen = own.issues == ISSUES.index("label")
        scores[rows[own.rows[chosen]]] = own.scores[chosen]
    assert ((scores > 0.5) == best).float().mean() > 0.96
    assert abs(scores[scores > 0.8].mean() - (labels != truth)[scores > 0.8].float().mean()) < 0.05


@pytest.mark.parametrize("clarity", [0.0, 0.5, 0.6, 0.75, 1.0, 1.5, 3.0])
def test_clean_labels_get_no_advice_even_on_hard_data(clarity):
    features, labels = blobs(3, clarity=clarity)
    for own, posterior in zip(labels.chunk(6), auditor(features, labels).by_peers().values(), strict=True):
        assert SoftLabels.of(torch.arange(len(own)), own, posterior) is None


def test_a_class_that_one_site_holds_is_left_alone():
    features, labels = blobs(4)
    labels[:100] = CLASSES
    assert (auditor(features, labels, classes=CLASSES + 1).by_peers()["0"][:100, CLASSES] == 1).all()


@given(st.integers(0, 999), st.integers(1, 60), st.integers(1, 4), st.sampled_from([0.0, 1.0, 1e9]))
def test_any_samples_give_valid_findings(seed, size, sites, scale):
    features, labels = blobs(seed, size)
    for found in findings(
        scale * features, labels % (1 + seed % CLASSES), sites, torch.zeros(size, 4).long()
    ).values():
        assert ((found.scores > 0.5) & (found.scores <= 1)).all()


def test_strangers_are_outliers_though_they_resemble_each_other():
    features, labels = blobs(5)
    features[:120] = 0.3 * torch.randn(120, 24, generator=generator(6)) - torch.linspace(-3, 3, 24)
    scores = outlier_scores(features, labels, torch.ones(len(labels), dtype=torch.bool), seed=0)
    assert (scores[:120] > 0.5).all() and (scores[120:] > 0.5).float().mean() < 0.02


@pytest.mark.parametrize("size", [100, 9000])
def test_both_copies_are_found_among_few_and_among_many(size):
    words = random_words(size)
    words[-20:] = words[:20] ^ torch.tensor([1, 2, 0, 0])
    assert (duplicate_scores(words, seed=0) > 0.5).nonzero()[:, 0].tolist() == [
        *range(20),
        *range(size - 20, size),
    ]


def test_advice_follows_a_sample_under_its_label_alone():
    keys, labels = torch.tensor([9, 4]), torch.tensor([0, 0])
    advice = SoftLabels.of(keys, labels, torch.tensor([[0.2, 0.1, 0.7], [1.0, 0, 0]]))
    found = advice.targets(torch.tensor([4, 9, 9, 77]), torch.tensor([0, 0, 1, 0]), 3)
    torch.testing.assert_close(found, torch.tensor([[1, 0, 0], [0.2, 0, 0.7], [0, 1, 0], [1, 0, 0]]))


def test_evidence_adds_up_over_the_rounds():
    first = VoteHistory.of(torch.tensor([5, 3]), torch.tensor([[4.0, 0], [1, 1]]), torch.tensor([8]))
    second = VoteHistory.of(
        torch.tensor([5, 8]), torch.tensor([[1.0, 3], [2, 0]]), torch.tensor([], dtype=torch.int64)
    )
    votes, corrupt = (first + second).read(torch.tensor([5, 8, 4, 99]))
    assert votes.tolist() == [[0.625, 0.375], [1, 0], [0, 0], [0, 0]] and corrupt.tolist() == [0, 0.5, 0, 0]


@pytest.mark.parametrize("admitted", [True, False])
def test_a_heap_of_copies_at_one_site_makes_no_outliers_at_the_others(admitted):
    features, labels = blobs(7, 3000)
    words = random_words(3000)
    features[600:], labels[600:] = features[600], 0
    words[600:] = words[600] if admitted else words[600:]
    found = findings(features, labels, [*torch.arange(600).chunk(4), torch.arange(600, 3000)], words)
    assert sum(len(found[str(site)].rows) for site in range(4)) < 30
