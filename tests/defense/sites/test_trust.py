"""Hostile majorities, with and without a root."""

from dataclasses import replace

import pytest
import torch

from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.defense import Defense
from healsplit_flwr.defense.repair import Repairs
from healsplit_flwr.defense.sites.root import agreements
from healsplit_flwr.support.seeds import generator, seeded
from healsplit_flwr.types import Record
from tests.helpers.digits import honest_records, mislabeled, noisy, smashed_digits, trained_model

NAMES = [f"c{number}" for number in range(8)]


def root():
    return smashed_digits("test").take(torch.arange(100))


def constant(record):
    return Record(record.smashed, torch.zeros_like(record.labels))


def swapped(record):
    return Record(record.smashed, torch.where(record.labels < 2, 1 - record.labels, record.labels))


def streamed(records):
    """As a main server reports a round in which nothing was repaired yet."""
    return {name: Repairs.none(record.labels) for name, record in records.items()}


def heal(poison, count, *, rooted=False):
    records = {n: poison(r) if n in NAMES[:count] else r for n, r in honest_records(size=300).items()}
    defense, trusted = (
        Defense(10, DefenseSettings(trust="root" if rooted else "peers")),
        root() if rooted else None,
    )
    healing = defense.heal(
        records, trained_model().server, substitute=False, root=trusted, repairs=streamed(records)
    )
    return healing, [name for name, verdict in healing.verdicts.items() if verdict.outcome != "kept"], defense


@pytest.mark.parametrize("count", [0, 4, 7, 8])
@pytest.mark.parametrize("poison", [mislabeled, constant, swapped])
def test_the_root_names_the_hostile_clients_however_many(poison, count):
    assert heal(poison, count, rooted=True)[1] == NAMES[:count]


@pytest.mark.parametrize("count", [7, 8])
def test_the_root_gives_a_hostile_majority_its_tables(count):
    tables = heal(mislabeled, count, rooted=True)[2].history.labels.tables
    assert sorted(tables) == NAMES[:count]
    assert all(table.roll(-1, 1).diagonal().mean() > 0.6 for table in tables.values())


@pytest.mark.parametrize("rooted", [False, True])
def test_a_corrupt_majority_needs_no_root(rooted):
    assert heal(noisy, 6, rooted=rooted)[1] == NAMES[:6]


def test_without_a_root_the_larger_camp_wins_and_both_are_named():
    healing, suspects, _ = heal(mislabeled, 6)
    assert healing.camps == [NAMES[:6], NAMES[6:]] and suspects == NAMES[6:]


def test_between_equal_camps_nobody_is_suspected_or_corrected():
    healing, suspects, defense = heal(mislabeled, 4)
    assert sorted(healing.camps) == [NAMES[:4], NAMES[4:]]
    assert not suspects and not defense.history.labels.tables


@pytest.mark.parametrize(
    ("poison", "count"), [(mislabeled, 0), (noisy, 3), (constant, 3), (lambda r: mislabeled(r, 0.3), 8)]
)
def test_dirt_alone_makes_no_camp(poison, count):
    assert heal(poison, count)[0].camps == []


def test_clients_with_different_classes_make_no_camps():
    records = {n: r.take((r.labels < 5) == (n < "c4")) for n, r in honest_records(size=300).items()}
    assert Defense(10).heal(records, trained_model().server, substitute=False).camps == []


@pytest.mark.parametrize(("trust", "given"), [("root", False), ("peers", True)])
def test_a_root_is_never_missed_or_ignored_in_silence(trust, given):
    with pytest.raises(ValueError, match="root"):
        Defense(10, DefenseSettings(trust=trust)).heal(
            honest_records(), trained_model().server, root=root() if given else None
        )


def test_camps_last_until_they_agree_and_not_until_they_differ_in_their_samples_too():
    defense, server, honest = heal(mislabeled, 4)[2], trained_model().server, honest_records(size=300)
    apart = {n: r.take((r.labels < 5) == (n < "c4")) for n, r in honest.items()}
    assert len(defense.heal(apart, server, substitute=False).camps) == 2
    assert defense.heal(honest, server, substitute=False).camps == [] and not defense.history.clashes


@pytest.mark.parametrize("rooted", [False, True])
def test_a_round_without_a_sound_sample_excludes_everybody(rooted):
    records, defense = honest_records(3), Defense(10, DefenseSettings(trust="root" if rooted else "peers"))
    lost = {name: replace(Repairs.none(r.labels), kept=r.labels < 0) for name, r in records.items()}
    healing = defense.heal(records, trained_model().server, root=root() if rooted else None, repairs=lost)
    assert {(v.outcome, len(v.flagged)) for v in healing.verdicts.values()} == {("excluded", 150)}


def test_a_client_with_only_typical_samples_does_not_discredit_the_others():
    records, trusted = honest_records(size=300), root()
    means = torch.stack([trusted.smashed[trusted.labels == label].mean(0) for label in range(10)])
    records |= {"ideal": Record(means.repeat(20, 1, 1, 1), torch.arange(200) % 10), "tiny": trusted.take([0])}
    found = agreements(records, trusted, trained_model().server, 10, seed=0)
    assert min(agreement.overall for name, agreement in found.items() if name in NAMES) > 0.75
    assert max(agreement.overall for agreement in found.values()) == 1


def test_a_large_minority_teaches_the_honest_clients_no_label_errors():
    records = {n: mislabeled(r) if n < "c2" else r for n, r in honest_records(5, size=400).items()}
    defense = Defense(10)
    defense.heal(records, trained_model().server, substitute=False, repairs=streamed(records))
    assert sorted(defense.history.labels.tables) == ["c0", "c1"]


def test_two_far_apart_classes_give_camps_and_tables():
    rng, labels = generator(0), torch.arange(100) % 2
    records = {
        n: Record(20 * torch.eye(16)[labels] + torch.randn(100, 16, generator=rng), labels) for n in NAMES
    }
    records["c0"], defense = swapped(records["c0"]), Defense(2)
    with seeded(0):
        server = torch.nn.Linear(16, 2)
    healing = defense.heal(records, server, substitute=False, repairs=streamed(records))
    assert healing.camps == [NAMES[1:], NAMES[:1]]
    assert defense.history.labels.tables["c0"].round(decimals=1).tolist() == [[0, 1], [1, 0]]
