"""Whole runs on Gaussian classes, for which Bayes's rule gives the best possible head."""

import math
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional

from healsplit_flwr.attacks.registry import ATTACKS
from healsplit_flwr.defense.sums import EXCHANGES, Combiner, apply, forecast, most_values, summarize
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Record

SITES, WIDTH = list("abcdefg"), 24


class World:
    """Each class is a unit Gaussian, `clarity` along its own axis. All are moved and scaled alike."""

    def __init__(self, *, classes=6, clarity=3.5, size=400, mix=None, shifted=None, mu=1.56):
        self.classes, self.clarity, self.mu, self.rng = classes, clarity, mu, generator(0)
        self.mix = torch.tensor(mix or [1 / classes] * classes)
        self.truth, self.test = {site: self.draw(size) for site in SITES}, self.draw(4000)
        self.labels = {
            site: (own.labels + (torch.rand(size, generator=self.rng) < (shifted or {}).get(site, 0)))
            % classes
            for site, own in self.truth.items()
        }

    def draw(self, size):
        labels = torch.multinomial(self.mix, size, True, generator=self.rng)
        points = self.clarity * torch.eye(WIDTH)[labels] + torch.randn(size, WIDTH, generator=self.rng)
        return Record(40 * points + 30, labels)

    def run(self, *, tamper=lambda site, sums, request: sums, resumed=False, **options):
        def fresh():
            return Combiner(self.classes, WIDTH, dict.fromkeys(SITES, self.mu), **options)

        combiner, rng, self.asked, self.verdicts = fresh(), generator(1), [], []
        for _ in range(EXCHANGES):
            answers = {}
            for site, request in (requests := combiner.requests()).items():
                exact = summarize(request, self.truth[site].smashed, self.labels[site], classes=self.classes)
                noised = {
                    name: value + torch.randn(value.shape, generator=rng) * bound / self.mu / share**0.5
                    for name, (value, bound, share) in exact.items()
                }
                if sent := tamper(site, noised, request):
                    answers[site] = sent
            self.asked.append(requests)
            self.verdicts.append(combiner.combine(answers))
            if resumed:
                state, combiner = combiner.state_dict(), fresh()
                combiner.load_state_dict(state)
        assert combiner.done
        self.combiner, self.logits = combiner, combiner.head()(self.test.smashed).detach()
        return self

    @property
    def best(self):
        return self.clarity * (self.test.smashed[:, : self.classes] - 30) / 40 + self.mix.log()

    @property
    def gap(self):
        """The accuracy that is lost against the best possible."""
        best, own = ((one.argmax(1) == self.test.labels).float().mean() for one in (self.best, self.logits))
        return float(best - own)

    def sites(self, outcome):
        return {site for verdicts in self.verdicts for site, v in verdicts.items() if v.outcome == outcome}

    def spent(self, site):
        return sum((Counter(asked[site].shares) for asked in self.asked if site in asked), Counter())

    def named(self, site):
        features, labels = self.truth[site].smashed, self.labels[site]
        posterior = apply(self.combiner.closing()[site], features, labels, classes=self.classes).posterior
        return posterior.argmax(1) != labels


def attacking(name, attackers):
    attack, context = ATTACKS[name](), SimpleNamespace(rng=generator(2))
    return lambda site, sums, request: attack.sums(sums, request, context) if site in attackers else sums


@pytest.mark.parametrize("mu", [1.56, math.inf])
def test_clean_data_gives_nearly_the_best_head_and_spends_nothing_on_patterns(mu):
    world = World(mu=mu).run()
    assert world.gap < 0.02 and world.sites("kept") == set(SITES) and not world.sites("excluded")
    assert "confusion" not in world.spent("a") and 0.999 < world.spent("a").total() <= 1
    assert not world.named("a").any() and world.combiner.rates["a"].high < 0.05


def test_systematic_errors_are_corrected_and_named_and_a_resumed_run_is_the_same():
    world = World(shifted=dict.fromkeys("abcdef", 0.4), size=600)
    unhealed, healed = world.run(heal=False).gap, world.run().gap
    assert healed < 0.02 < unhealed / 2 and world.sites("repaired") == set("abcdef")
    assert world.combiner.rates["a"].rate == pytest.approx(0.4, abs=0.06)
    assert (world.named("a") == (world.labels["a"] != world.truth["a"].labels)).float().mean() > 0.96
    assert world.spent("a").total() <= 1 and "confusion" not in world.spent("g")
    sizes = [summarize(asked["a"], *vars(world.test).values(), classes=6).values() for asked in world.asked]
    assert sum(found.value.numel() for one in sizes for found in one) == most_values(6, WIDTH)
    assert torch.equal(world.logits, world.run(resumed=True).logits)


def test_scattered_errors_do_not_make_the_probabilities_timid():
    world = World(size=600)
    for labels in world.labels.values():
        labels[:240] = torch.randint(world.classes, (240,), generator=world.rng)
    sureness, guesses = world.run().logits.softmax(1).max(1)
    assert not world.sites("repaired")
    assert abs(sureness.mean() - (guesses == world.test.labels).float().mean()) < 0.06


@pytest.mark.parametrize(("classes", "clarity"), [(2, 0.8), (3, 0.5), (10, 0.0), (10, 1.5)])
def test_overlap_is_not_taken_for_error(classes, clarity):
    world = World(classes=classes, clarity=clarity).run()
    assert not world.sites("repaired") | world.sites("excluded") and not world.named("a").any()


def test_the_risks_of_a_rare_outcome_are_calibrated():
    world = World(classes=2, clarity=1.2, mix=[0.9, 0.1], size=1500).run()
    assert world.logits.softmax(1)[:, 1].mean() == pytest.approx(0.1, abs=0.02)
    own, best = (functional.cross_entropy(one, world.test.labels) for one in (world.logits, world.best))
    assert own < best + 0.01


@pytest.mark.parametrize("name", [name for name in ATTACKS if name.startswith("sums-")])
def test_hostile_sums_cost_their_senders_their_say(name):
    world = World().run(tamper=attacking(name, "ab"))
    assert world.sites("excluded") == set("ab") and world.gap < 0.025


@pytest.mark.parametrize("value", [math.nan, math.inf, 1e30, -1e6])
def test_sums_that_are_no_numbers_never_cost_the_run(value):
    def tamper(site, sums, request):
        return {name: torch.full_like(sent, value) for name, sent in sums.items()} if site == "a" else sums

    world = World().run(tamper=tamper)
    assert world.sites("excluded") == {"a"} and "a" not in world.asked[1] and world.gap < 0.025


@pytest.mark.parametrize("classes", [2, 6])
def test_wrong_labels_are_refuted_by_a_majority_or_by_a_root(classes):
    world = World(classes=classes, shifted=dict.fromkeys("ab", 1)).run()
    assert world.sites("excluded") == set("ab") and world.gap < 0.025
    world = World(classes=classes, shifted=dict.fromkeys("abcde", 1))
    world.run(root=world.draw(10 * classes))
    assert world.sites("excluded") == set("abcde") and world.gap < 0.03


def test_a_root_withstands_a_colluding_majority():
    world = World()
    world.run(root=world.draw(60), tamper=attacking("sums-collude", "abcd"))
    assert world.sites("excluded") == set("abcd") and world.gap < 0.03


def test_the_sole_holder_of_a_class_is_no_attacker():
    world = World(mix=[0.2] * 5 + [0])
    world.mix = torch.eye(6)[5]
    world.truth["a"] = world.draw(400)
    world.mix = torch.full((6,), 1 / 6)
    world.labels["a"], world.test = world.truth["a"].labels, world.draw(4000)
    assert not world.run().sites("excluded") and world.gap < 0.025


def test_a_site_that_missed_the_first_exchanges_joins_within_its_budget():
    world = World().run(tamper=lambda site, sums, request: sums if site != "a" or "gradient" in sums else {})
    assert world.verdicts[2]["a"].outcome == "kept" and world.spent("a").total() <= 1 and world.gap < 0.025


def test_the_forecast_tells_data_that_is_too_small():
    for size, small in [(400, False), (12, True)]:
        assert forecast([size] * 7, [1.56] * 7, 6, WIDTH).too_small == small
        assert (World(size=size).run().gap > 0.1) == small
