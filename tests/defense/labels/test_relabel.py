import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from healsplit_flwr.defense.labels.relabel import LabelErrors, corrected_targets, estimate
from healsplit_flwr.support.seeds import generator

NAMES = list("abcdefgh")
EYE = torch.eye(10)
SHIFT = EYE.roll(1, 1)
"""Class c under the label c + 1."""


@pytest.mark.parametrize(
    "truth",
    [0.6 * EYE + 0.4 * SHIFT, 0.8 * EYE + 0.2 * SHIFT, SHIFT, 0.6 * EYE + 0.4 * (1 - EYE) / 9],
    ids=["40% shifted", "20% shifted", "all shifted", "40% random"],
)
def test_exact_counts_give_back_their_table(truth):
    torch.testing.assert_close(estimate(900 * truth), truth, atol=1e-4, rtol=0)


def test_one_flipped_class_changes_one_column():
    counts = 100 * EYE
    counts[3, 3], counts[3, 5], counts[5, 5] = 0, 150, 50
    expected = EYE.clone()
    expected[3, 5], expected[5, 5] = 0.75, 0.25
    torch.testing.assert_close(estimate(counts), expected)


def test_a_hard_class_is_no_error_and_stays_out_of_a_dirty_clients_table():
    hard = 100 * EYE
    hard[6, 6], hard[0, 6], hard[2, 6] = 55, 30, 15
    assert estimate(hard) is None
    assert estimate(hard + 70 * SHIFT)[:, 6].nonzero()[:, 0].tolist() == [5, 6]


@pytest.mark.parametrize("counts", [torch.full((10, 10), 30.0), 50 * EYE[0].expand(10, 10), SHIFT, 0 * EYE])
def test_labels_that_say_nothing_or_are_too_few_get_no_table(counts):
    assert estimate(counts) is None


@given(st.integers(0, 10_000), st.integers(2, 12), st.sampled_from([3, 30, 3000]))
def test_any_counts_give_a_distribution_for_each_label(seed, classes, scale):
    counts = (scale * torch.rand(classes, classes, generator=generator(seed)) ** 6).round()
    if (table := estimate(counts)) is not None:
        assert (table >= 0).all() and torch.allclose(table.sum(0), torch.ones(classes))


def test_the_posterior_worked_on_paper():
    # The model's odds of 2 : 1 : 4 are squared. The table then rules out class 2: 4 x 0.4 against 1 x 0.6.
    table = torch.tensor([[1, 0.4, 0], [0, 0.6, 0], [0, 0, 1]])
    found = corrected_targets(torch.tensor([[math.log(2), 0, math.log(4)]] * 2), table, torch.tensor([1, 0]))
    assert found[0].tolist() == pytest.approx([1.6 / 2.2, 0.6 / 2.2, 0], abs=0.005)
    assert found[1].tolist() == [1, 0, 0]


def test_a_label_that_is_wrong_at_random_lowers_its_samples_weight():
    # The model gives class 3 the odds 81 : 1 over the label 0, and the table 1 : 9. Eight others have 1.
    table, logits = 0.5 * EYE + 0.5 * (1 - EYE) / 9, math.log(81) * EYE[3:4]
    found = corrected_targets(logits, table, torch.tensor([0]))[0]
    assert found.tolist() == pytest.approx([9 / (9 + 81 + 8)] + [0] * 9, abs=0.01)


def federation(seed, *, clarity, wrong):
    """Votes that see the truth through noise, and labels of which the share `wrong` is shifted."""
    rng, votes, declared = generator(seed), {}, {}
    for name in NAMES:
        truth = torch.randint(10, (600,), generator=rng)
        votes[name] = (clarity * EYE[truth] + torch.randn(600, 10, generator=rng)).softmax(1)
        declared[name] = (truth + (torch.rand(600, generator=rng) < wrong)) % 10
    return votes, declared


@pytest.mark.parametrize("seed", range(3))
def test_dirty_labels_are_told_from_hard_data(seed):
    dirty, hard = LabelErrors(), LabelErrors()
    for day in range(3):
        dirty.update(*federation((seed, day), clarity=4, wrong=0.4), trusted=NAMES)
        hard.update(*federation((seed, day), clarity=1, wrong=0), trusted=NAMES)
    assert len(dirty.tables) == 8 and not hard.tables
    assert all((table - 0.6 * EYE - 0.4 * SHIFT).abs().max() < 0.3 for table in dirty.tables.values())
    assert all(estimate(counts) is not None for counts in hard.counts.values())  # The counts alone mislead.


def test_a_label_without_votes_is_left_alone():
    votes, declared = federation(0, clarity=4, wrong=0.4)
    votes["a"][:, 9] = 0
    errors = LabelErrors()
    errors.update(votes, declared, trusted=NAMES)
    assert errors.tables["a"][9, 9] == 1 and errors.tables["b"][9, 9] < 0.9


def test_a_client_that_mends_its_labels_loses_its_table():
    errors = LabelErrors()
    errors.update(*federation(0, clarity=4, wrong=0.4), trusted=NAMES)
    assert errors.tables
    for day in range(1, 5):
        errors.update(*federation(day, clarity=4, wrong=0), trusted=NAMES)
    assert not errors.tables


def test_a_suspects_false_class_mix_gives_nobody_else_a_table():
    votes, declared = federation(0, clarity=4, wrong=0)
    declared |= {name: torch.zeros(600).long() for name in NAMES[3:]}
    errors = LabelErrors()
    errors.update(votes, declared, trusted=NAMES[:3])
    assert not errors.tables


def test_votes_that_fall_on_another_label_rename_no_class():
    """Class 2 gets the votes of class 1, as a hard class can under an untrained model."""
    votes, declared = federation(0, clarity=6, wrong=0.4)
    for part in votes.values():
        part[:, 2] = 0.9 * part[:, 1] + 1e-6
    peers, rooted = LabelErrors(), LabelErrors()
    peers.update(votes, declared, trusted=NAMES)
    rooted.update(votes, declared, trusted=NAMES, rooted=True)
    assert all(counts[2, 1] == 0 < counts[2, 2] for counts in peers.counts.values())
    assert all(counts[2, 1] > 0 for counts in rooted.counts.values())


def test_one_mostly_wrong_label_does_not_move_the_class_mix():
    errors, labels = LabelErrors(), torch.arange(10)
    errors.tables = {"skewed": EYE.clone(), "hostile": SHIFT}
    errors.tables["skewed"][2:4, 3] = torch.tensor([0.9, 0.1])
    assert torch.equal(errors.usual_meaning("skewed", labels), labels)
    assert torch.equal(errors.usual_meaning("hostile", labels), (labels - 1) % 10)


def test_a_hospital_where_most_are_ill_keeps_its_few_healthy_labels():
    assert estimate(torch.tensor([[150.0, 40], [5, 10]])) is None
    assert estimate(torch.tensor([[5.0, 150], [30, 10]])) is not None
