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
from healsplit_flwr.defense.labels import opinions
from healsplit_flwr.defense.labels.estimate import estimate
from healsplit_flwr.defense.labels.heads import Heads
from healsplit_flwr.defense.labels.memory import LabelMemory
from healsplit_flwr.defense.labels.soft_labels import SoftLabels
from healsplit_flwr.support.issues import ISSUES
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Record

CLASSES = 5


def blobs(seed, size=2400, clarity=3.0):
    rng = generator(seed)
    truth = torch.randint(CLASSES, (size,), generator=rng)
    return torch.randn(size, 24, generator=rng) + clarity * torch.eye(CLASSES, 24)[truth] + 1, truth


def estimated(features, labels, classes=CLASSES, sites=6):
    owners = torch.arange(len(labels)) * sites // len(labels)
    return estimate(features, labels, owners, torch.ones(len(labels), 3, dtype=torch.bool), classes, seed=0)


def findings(features, labels, sites, words):
    records, sketches = {}, {}
    for site, rows in enumerate(torch.arange(len(labels)).chunk(sites) if isinstance(sites, int) else sites):
        records[str(site)] = Record(features[rows], labels[rows])
        sketches[str(site)] = functional.pad(words[rows], (0, 1))
    return find_issues(records, sketches, LabelMemory(), nn.Identity(), CLASSES, deep=False, seed=0).findings


def random_words(size, seed=0):
    return torch.randint(-(2**63), 2**63 - 1, (size, 4), generator=generator(seed))


def test_the_heads_match_discriminant_analysis_without_their_own_fold():
    features, labels = blobs(0, 90)
    features, fold = functional.normalize(features), torch.zeros(90, dtype=torch.bool)
    fold[torch.randperm(90, generator=generator(0, "folds"))[:9]] = True
    heads = Heads(features, torch.ones(90, dtype=torch.bool), seed=0)
    found = heads.scores(functional.one_hot(labels).float())
    x, y = features[~fold].double().numpy(), labels[~fold].numpy()
    means = np.stack([x[y == label].mean(0) for label in range(CLASSES)])
    weights = np.linalg.solve(x.T @ x - 0.8 * means[y].T @ means[y] + 1.5 * np.eye(24), means.T)
    expected = features[fold].numpy() @ weights - (means * weights.T).sum(1) / 2
    np.testing.assert_allclose(found[fold], expected, atol=2e-4)


@pytest.mark.parametrize(("sites", "room"), [(1, 9999), (6, 9999), (6, 1300)])
@pytest.mark.parametrize("shift", [True, False])
def test_scores_are_near_the_exact_posterior_and_calibrated(sites, room, shift, monkeypatch):
    monkeypatch.setattr(opinions, "MOST_VALUES", 64 * room)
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
    assert not any(map(estimated(features, labels).model.needs_repair, range(6)))


@pytest.mark.parametrize("size", [120, 2400])
def test_files_that_were_moved_from_one_clear_class_to_another_are_found(size):
    features, truth = blobs(4, size, clarity=12)
    moved = (truth == 0) & ((truth == 0).cumsum(0) % 4 == 0)
    found = estimated(features, truth + moved, sites=1).posterior
    assert torch.equal(found.argmax(1), truth) and found[moved, 0].min() > 0.9


@pytest.mark.parametrize("moved", [6, 14, 16, 20, 45])
def test_errors_in_one_direction_between_two_clear_classes_never_get_an_all_clear(moved):
    truth = torch.arange(300) % 2
    features = torch.randn(300, 6, generator=generator(moved)) + 8 * torch.eye(2, 6)[truth]
    labels = truth.index_fill(0, 2 * torch.arange(moved), 1)
    found = estimated(features, labels, 2, sites=1)
    assert torch.equal(found.posterior.argmax(1), truth) or (moved > 15 and not found.model.judgeable)


@pytest.mark.parametrize("width", [2, 8])
def test_labels_that_the_samples_say_nothing_of_cannot_be_judged(width):
    features = torch.randn(400, width, generator=generator(width))
    labels = torch.randint(40, (400,), generator=generator(0))
    found = estimated(features, labels, 40, sites=1)
    assert not found.model.judgeable and torch.equal(found.posterior.argmax(1), labels)


def test_many_classes_that_can_hardly_be_told_apart_are_not_accused():
    rng = generator(1640)
    labels = torch.randint(40, (1600,), generator=rng)
    features = torch.randn(1600, 8, generator=rng) + 0.45 * torch.randn(40, 8, generator=rng)[labels]
    assert torch.equal(estimated(features, labels, 40, sites=3).posterior.argmax(1), labels)


def test_an_outcome_that_one_category_makes_likelier_is_no_error():
    features, _ = blobs(4, clarity=0)
    exposed = torch.arange(len(features)) % 2
    features[:, 0] = 20 * exposed
    labels = torch.bernoulli(0.02 + 0.68 * exposed, generator=generator(0)).long()
    assert torch.equal(estimated(features, labels, 2).posterior.argmax(1), labels)


def test_a_class_that_one_site_holds_is_left_alone():
    features, labels = blobs(4)
    features[:100, -1] += 5
    labels[:100] = CLASSES
    found = estimated(features, labels, CLASSES + 1)
    assert found.posterior[:100, CLASSES].min() > 0.5 and not found.synonyms


def test_one_class_under_two_names_is_reported_and_nobody_is_told_to_change():
    features, labels = blobs(4)
    labels[:400][labels[:400] == 3] = CLASSES
    found = estimated(features, labels, CLASSES + 1)
    assert found.synonyms == [(3, CLASSES)]
    assert (found.posterior.argmax(1) != labels).float().mean() < 0.005


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("size", [3, 8, 16])
def test_a_small_class_is_not_healed_away_among_wrong_labels(size, seed):
    features, truth = blobs(seed, 600, clarity=4)
    kept = (truth > 0) | ((truth == 0).cumsum(0) <= size)
    features, truth = features[kept], truth[kept]
    labels = torch.where(torch.arange(len(truth)) % 20 == 0, truth % 4 + 1, truth)
    assert estimated(features, labels).posterior[labels == 0, 0].mean() > 0.7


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
    scores = outlier_scores(
        features, functional.one_hot(labels), torch.ones(len(labels), dtype=torch.bool), seed=0
    )
    assert (scores[:120] > 0.5).all() and (scores[120:] > 0.5).float().mean() < 0.02


@pytest.mark.parametrize("width", [2, 3, 5])
def test_a_clean_table_of_few_columns_has_hardly_any_outliers(width):
    labels = torch.arange(400) % 2
    features = torch.randn(400, width, generator=generator(width)) + 6 * labels[:, None] - 3
    scores = outlier_scores(features, functional.one_hot(labels), torch.ones(400, dtype=torch.bool), seed=0)
    assert (scores > 0.5).sum() <= 4


def test_a_rare_class_that_lies_far_out_among_the_others_is_no_outlier():
    features, _ = blobs(5, clarity=0)
    labels = (torch.arange(len(features)) < 60).long()
    features[:, -12:] *= 0.1 + 0.5 * labels[:, None]
    scores = outlier_scores(features, functional.one_hot(labels), torch.ones(2400, dtype=torch.bool), seed=0)
    assert (scores[:60] > 0.5).float().mean() < 0.25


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
    advice = SoftLabels.of(keys, labels, torch.tensor([[0.2, 2, 0.7, 0], [1.0, 1, 0, 0]]))
    found = advice.targets(torch.tensor([4, 9, 9, 77]), torch.tensor([0, 0, 1, 0]), 3)
    torch.testing.assert_close(found, torch.tensor([[1, 0, 0], [0.2, 0, 0.7], [0, 1, 0], [1, 0, 0]]))


@pytest.mark.parametrize("admitted", [True, False])
def test_a_heap_of_copies_at_one_site_makes_no_outliers_at_the_others(admitted):
    features, labels = blobs(7, 3000)
    words = random_words(3000)
    features[600:], labels[600:] = features[600], 0
    words[600:] = words[600] if admitted else words[600:]
    found = findings(features, labels, [*torch.arange(600).chunk(4), torch.arange(600, 3000)], words)
    assert sum(len(found[str(site)].rows) for site in range(4)) < 30


def test_a_hostile_majority_cannot_make_an_honest_sites_hard_samples_pass_for_errors():
    features, truth = blobs(8, 3000, clarity=1.5)
    sites = torch.arange(3000) // 300
    features += 2 * torch.eye(CLASSES, 24)[truth] * (sites > 0)[:, None]
    labels = torch.where(sites > 0, (truth + 1) % CLASSES, truth)
    roles = torch.stack([sites >= 0, sites == 0, sites == 0], 1)
    model = estimate(features, labels, sites, roles, CLASSES, seed=0).model
    assert model.rates[0].rate < 0.03 and all(map(model.needs_repair, range(1, 10)))
