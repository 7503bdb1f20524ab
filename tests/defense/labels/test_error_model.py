"""On generated data, for which Bayes's rule gives the true posterior."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from healsplit_flwr.defense.labels import bayes
from healsplit_flwr.defense.labels.error_model import fit_errors
from healsplit_flwr.defense.labels.memory import LabelMemory
from healsplit_flwr.defense.labels.patterns import pattern_chances
from healsplit_flwr.defense.labels.tables import corrected_targets
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Record

NAMES = list("abcdef")
EYE = torch.eye(10)


class World:
    """Each class is a unit Gaussian, `clarity` along its own axis. The votes have a wrong temperature."""

    def __init__(self, rates, *, size=400, classes=10, clarity=4.0, shift=False, mix=None, seed=0):
        rng, eye, rates = generator(seed), torch.eye(classes), torch.tensor(rates).float()
        mix = torch.ones(classes) if mix is None else torch.tensor(mix)
        self.sites = torch.arange(len(rates)).repeat_interleave(size)
        self.truth = torch.multinomial(mix, len(self.sites), True, generator=rng)
        points = clarity * eye[self.truth] + torch.randn(len(self.sites), classes, generator=rng)
        pattern, own = eye.roll(1, 1) if shift else (1 - eye) / (classes - 1), rates[self.sites, None]
        self.labels = torch.multinomial(eye[self.truth].lerp(pattern[self.truth], own), 1, generator=rng)[
            :, 0
        ]
        given = eye[self.labels].lerp(pattern.T[self.labels], own)
        self.exact = functional.normalize((clarity * points + mix.log()).softmax(1) * given, p=1)
        self.votes, self.wrong, self.count = 0.3 * points, self.labels != self.truth, len(rates)

    def fit(self):
        return fit_errors(self.votes, self.labels, self.sites, self.count)

    def doubt(self, posterior):
        return 1 - posterior.gather(1, self.labels[:, None])[:, 0]


@pytest.mark.parametrize("classes", [2, 10, 100])
@pytest.mark.parametrize("shift", [True, False])
@pytest.mark.parametrize("rates", [[0.05] * 5, [0.35] * 5, [0, 0, 0, 0, 0.3]], ids=str)
def test_the_posterior_is_near_the_true_one(rates, shift, classes):
    world = World(rates, size=400 + 10 * classes, classes=classes, clarity=4.5, shift=shift)
    found, exact = world.doubt(world.fit().posterior), world.doubt(world.exact)
    assert (found - exact).abs().mean() < 0.02
    assert world.wrong[found > 0.9].float().mean() > 0.9


def test_a_thousand_classes():
    world = World([0.1] * 4, size=1500, classes=1000, clarity=6)
    assert ((world.doubt(world.fit().posterior) > 0.5) == world.wrong).float().mean() > 0.985


@pytest.mark.parametrize("size", [15, 60, 600])
@pytest.mark.parametrize("clarity", [0.0, 1.0, 2.0, 3.0, 5.0])
@pytest.mark.parametrize("mix", [[1.0] * 6, [0.97, 0.03], [10, 10, 10, 0.5]], ids=str)
def test_clean_labels_are_left_alone_however_hard_small_or_uneven(mix, clarity, size):
    world = World([0] * 5, size=size, classes=len(mix), clarity=clarity, mix=mix)
    model = world.fit()
    assert not any(map(model.needs_repair, range(5)))
    assert (world.doubt(model.posterior) > 0.9).float().mean() <= 0.002


def test_overlapping_classes_cannot_be_judged_but_a_site_that_flips_all_stands_out():
    model = World([0, 0, 0, 0, 1], classes=2, clarity=0.9).fit()
    assert not model.judgeable and World([0] * 5, classes=2).fit().judgeable
    assert [model.needs_repair(site) for site in range(5)] == [False] * 4 + [True]


def test_the_intervals_hold_the_true_rates_and_narrow_with_the_samples():
    rates, widths = [0.02, 0.1, 0.1, 0.2, 0.4], {}
    for size in (60, 600):
        found = [World(rates, size=size, seed=seed).fit().rates for seed in range(6)]
        inside = [own.low <= rate <= own.high for run in found for own, rate in zip(run, rates, strict=True)]
        assert sum(inside) >= 24
        widths[size] = found[0][4].high - found[0][4].low
    assert widths[600] < widths[60] / 2


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(1, 20), st.integers(2, 12), st.sampled_from([0.0, 1.0, 1e15]))
def test_any_votes_give_distributions(seed, size, classes, scale):
    world = World([0.3, 0, 1], size=size, classes=classes, seed=seed)
    world.votes *= scale
    model = world.fit().recalibrate()
    assert (model.posterior >= 0).all() and torch.allclose(model.posterior.sum(1), torch.ones(3 * size))
    assert all(0 <= rate.low <= rate.high <= 1 for rate in model.rates)


def test_a_pattern_worked_on_paper():
    # Three samples of class 0 are labeled 1, 1 and 2. Label 1 is used 2 + 1 times and label 2 is used 1 + 1
    # times, so five imagined errors fall 3 : 2. Each sample is then judged by the two others.
    found = pattern_chances(torch.eye(3)[[0, 0, 0]], torch.tensor([1, 1, 2]), torch.zeros(3).long())
    assert found[:, 0].tolist() == pytest.approx([4 / 7, 4 / 7, 2 / 7])


def test_the_targets_worked_on_paper():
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


def learn(memory, world, rounds=1):
    parts = zip(NAMES, world.votes.chunk(6), world.labels.chunk(6), strict=True)
    probes = {name: Record(votes, labels) for name, votes, labels in parts}
    memory.learn_from_probes(probes, None, torch.nn.Identity(), 10, rounds=rounds, seed=0)
    return memory


def test_a_site_has_a_table_while_its_labels_are_wrong():
    memory = learn(LabelMemory(), World([0.4] * 5 + [0], size=800, shift=True))
    assert list(memory.tables) == NAMES[:5]
    assert all((table - EYE.lerp(EYE.roll(1, 1), 0.4)).abs().max() < 0.2 for table in memory.tables.values())
    assert not learn(memory, World([0] * 6), rounds=2).tables


def test_labels_that_say_nothing_get_no_table():
    world = World([0] * 6)
    world.labels[-400:] = 0
    memory = learn(LabelMemory(distrusted={"f"}), world)
    assert list(memory.rates) == ["f"] and not memory.tables


@pytest.mark.parametrize(("rate", "pattern", "cat"), [(0.4, 1, 0.93), (0.01, 1 / 9, 0.02)])
def test_the_manuals_cat_that_is_labeled_dog(rate, pattern, cat):
    votes, label = torch.tensor([[0.95, 0.05]]), torch.tensor([[False, True]])
    posterior = bayes.apply(votes, votes[:, 1:], label, torch.tensor(pattern), torch.tensor(rate))
    assert float(posterior[0, 0]) == pytest.approx(cat, abs=0.005)
