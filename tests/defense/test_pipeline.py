import copy
import itertools
import statistics
import subprocess
import sys

import pytest
import torch
from torch import nn

from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.defense import Defense
from healsplit_flwr.support.seeds import generator, seeded
from healsplit_flwr.support.state import pack, unpack
from healsplit_flwr.types import Record
from tests.helpers.digits import honest_records, mislabeled, noisy, smashed_digits, trained_model

QUICK = {"gan_steps": 10, "distill_steps": 40}


def heal(records, substitute=False, **settings):
    return Defense(10, DefenseSettings(**settings)).heal(
        records, trained_model().server, substitute=substitute
    )


def suspects(healing):
    return {name for name, verdict in healing.verdicts.items() if verdict.outcome != "kept"}


def convicted(healing):
    """Without those whose labels were only corrected."""
    return {name for name, verdict in healing.verdicts.items() if verdict.outcome in ("healed", "excluded")}


def shifted(record):
    pattern = torch.randn(record.smashed.shape[1:], generator=generator("pattern"))
    return Record(record.smashed + 3 * record.smashed.std() * pattern, record.labels)


def one_label(record):
    return Record(record.smashed, torch.zeros_like(record.labels))


def test_an_honest_round_pays_for_detection_only():
    healing = heal(honest_records(), substitute=True)
    assert not suspects(healing) and not healing.records and not healing.networks_changed


@pytest.mark.parametrize("attackers", [{"c1"}, {"c1", "c4", "c6"}])
@pytest.mark.parametrize("poison", [mislabeled, noisy, shifted, one_label])
def test_exactly_the_attackers_are_suspected(poison, attackers):
    records = {
        name: poison(record) if name in attackers else record for name, record in honest_records().items()
    }
    healing = heal(records)
    assert suspects(healing) == attackers
    # Several clients' noise vouches for itself, so that under some models only half of it is flagged.
    fewest = 50 if poison is noisy and len(attackers) > 1 else 130
    assert min(len(healing.verdicts[name].flagged) for name in attackers) > fewest


@pytest.mark.parametrize(
    ("limits", "most_lost"), [({}, 0.12), ({"probe_size": 150, "witnesses": 5, "pool_size": 750}, 0.25)]
)
@pytest.mark.slow
def test_a_partial_attackers_clean_samples_survive(limits, most_lost):
    """A label that looks mostly poisoned is flagged whole, which takes some 8% of the clean samples at once.

    Chance decides how many labels do, so the bound is on a mean. That is 4% by default, and 14% with limits.
    """
    lost = []
    for seed, attacker in itertools.product(range(3), ["c0", "c2", "c4", "c6"]):
        records = honest_records(size=300, seed=seed)
        records[attacker] = mislabeled(records[attacker], share=0.35)
        defense = Defense(10, DefenseSettings(**limits), seed=len(lost))
        healing = defense.heal(records, trained_model(seed).server, substitute=False)
        flagged = torch.tensor(healing.verdicts[attacker].flagged)
        assert (flagged < 105).sum() > 95
        lost.append(int((flagged >= 105).sum()) / 195)
    assert statistics.mean(lost) < most_lost


def test_plain_tensors_get_their_labels_corrected_at_every_site():
    honest = honest_records(size=400)
    healing = heal({name: mislabeled(record, 0.3) for name, record in honest.items()})
    assert {verdict.outcome for verdict in healing.verdicts.values()} == {"repaired"}
    for name, record in honest.items():
        assert (healing.records[name].labels == record.labels).float().mean() > 0.93


def test_low_rate_poison_is_caught_over_rounds():
    records, defense = honest_records(size=450), Defense(10)
    records["c0"] = mislabeled(records["c0"], share=0.115)  # Midway between the two bars, 0.075 and 0.15.
    found = [convicted(defense.heal(records, trained_model().server, substitute=False)) for _ in range(6)]
    assert found[0] == set() and found[-1] == {"c0"}


def test_uniform_teleports_see_noise_but_no_label():
    records = honest_records()
    records["c0"], records["c1"] = noisy(records["c0"]), mislabeled(records["c1"])
    assert convicted(heal(records, tas="uniform")) == {"c0"}


def test_one_huge_sample_is_taken_out_and_the_rest_kept():
    records = honest_records()
    records["c2"].smashed[7] *= 1000
    healing = heal(records, substitute=True, **QUICK)
    assert suspects(healing) == {"c2"} and healing.verdicts["c2"].flagged == (7,)
    assert len(healing.records["c2"]) >= 149 and healing.records["c2"].smashed.abs().max() < 100


def test_a_class_that_one_client_alone_holds_is_not_poison():
    records = {name: record.take(record.labels != 9) for name, record in honest_records().items()}
    digits = smashed_digits().take(torch.arange(2000, 3600))
    records["rare"] = digits.take(digits.labels == 9)
    assert not suspects(heal(records))


def test_a_large_site_earns_its_weight_and_a_flood_gets_none():
    records, defense = honest_records(size=100), Defense(10)
    records["large"] = smashed_digits().take(torch.arange(800, 1600))
    records["flood"] = one_label(smashed_digits().take(torch.arange(1600, 2400)))
    rounds = [defense.heal(records, trained_model().server, substitute=False).allowances for _ in range(4)]
    assert [allowances["large"] for allowances in rounds] == [2, 4, 8, 8]
    assert [allowances["flood"] for allowances in rounds] == [1, 1, 1, 1]


def test_substitutes_ignore_the_attackers_label_and_look_like_their_class():
    records = honest_records(size=300)
    records["c0"] = one_label(records["c0"])
    healing = heal(records, substitute=True)
    healed = healing.records["c0"]
    assert healing.verdicts["c0"].outcome == "healed" and len(healed) > 250
    counts = torch.bincount(healed.labels, minlength=10)
    assert counts[0] < len(healed) / 2 and (counts > 0).sum() >= 8
    assert (trained_model().server(healed.smashed).argmax(1) == healed.labels).float().mean() > 0.85
    substitutes = healed.smashed[-healing.substitutes["c0"] :].flatten(1)
    assert torch.cdist(substitutes, smashed_digits().smashed.flatten(1)).min() > 0.1


@pytest.mark.parametrize("variant", ["full", "paper"])
def test_substitutes_keep_the_class_mix_or_go_where_the_model_fails_and_never_to_an_unseen_class(variant):
    records = {name: record.take(record.labels != 9) for name, record in honest_records(size=300).items()}
    records["c0"] = noisy(records["c0"])
    server = copy.deepcopy(trained_model().server)
    server.head[-1].bias.data[4] -= 50
    defense = Defense(10, DefenseSettings(variant=variant))
    counts = defense.heal(records, server).records["c0"].labels.bincount(minlength=10)
    assert (counts[4] > counts.sum() / 3) == (variant == "paper") and counts[9] == 0


@pytest.mark.parametrize("clients", [1, 2])
def test_fewer_than_three_clients_are_kept_and_told_why(clients):
    verdicts = heal(honest_records(clients)).verdicts.values()
    assert [(v.outcome, "needs 3 clients" in v.reason) for v in verdicts] == [("kept", True)] * clients


def test_three_clients_are_enough():
    records = honest_records(3, size=300)
    assert suspects(heal(records | {"c1": mislabeled(records["c1"])})) == {"c1"}


@pytest.mark.parametrize("size", [1, 2, 5])
def test_tiny_clients_are_not_convicted(size):
    assert not suspects(heal(honest_records(12, size), substitute=True))


@pytest.mark.parametrize("shape", [(12,), (5, 9), (16, 1, 1), (4, 24, 24)])
def test_any_cut_can_be_healed(shape):
    with seeded(shape):
        server, means = nn.Sequential(nn.Flatten(), nn.LazyLinear(3)), 3 * torch.randn(3, *shape)
        labels = torch.arange(60) % 3
        records = {str(n): Record(means[labels] + torch.randn(60, *shape), labels) for n in range(5)}
        server(means)
    records["0"] = Record(records["0"].smashed, (labels + 1) % 3)
    healing = Defense(3, DefenseSettings(**QUICK)).heal(records, server)
    healed = healing.records["0"]
    assert suspects(healing) == {"0"} and healed.smashed.shape[1:] == shape
    assert (torch.cdist(healed.smashed.flatten(1), means.flatten(1)).argmin(1) == healed.labels).all()


def test_identical_samples_break_nothing():
    records = {str(n): Record(torch.zeros(30, 3, 14, 14), torch.arange(30) % 2) for n in range(4)}
    assert not suspects(heal(records, substitute=True))


def test_a_restored_defense_continues_exactly_whatever_the_order_of_clients():
    records, server = honest_records(), trained_model().server
    records["c3"] = mislabeled(records["c3"])
    first, second = (Defense(10, DefenseSettings(refresh_interval=2, **QUICK), seed=4) for _ in range(2))
    first.heal(records, server)
    second.history.load_state_dict(unpack(pack(first.history.state_dict())))
    second.substituter.load_state_dict(unpack(pack(first.substituter.state_dict())))
    for _ in range(2):
        expected, found = first.heal(records, server), second.heal(dict(reversed(records.items())), server)
        assert found.verdicts == expected.verdicts
        assert torch.equal(found.records["c3"].smashed, expected.records["c3"].smashed)


def test_the_defense_loads_neither_flower_nor_grpc():
    code = "import sys, healsplit_flwr.defense; sys.exit('flwr' in sys.modules or 'grpc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
