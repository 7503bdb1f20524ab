import pytest
import torch
from torch.nn import functional

from healsplit_flwr.attacks import AttackContext
from healsplit_flwr.attacks.adaptive import affordable
from healsplit_flwr.attacks.hooks import AttackHooks
from healsplit_flwr.attacks.registry import ATTACKS, build_attacks
from healsplit_flwr.attacks.surrogate import surrogate
from healsplit_flwr.config import DefenseSettings, load_settings
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.defense.graph.scoring import RoundGraph
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models import Halves, build_halves
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Record
from tests.helpers.digits import honest_records, trained_model

ROWS = torch.arange(200)


class Attacker:
    """One attacker's round on real digits, a step at a time."""

    def __init__(self, attack, settings=None, *, round=1, client="a", tas="witness"):
        settings = load_settings({"attack": attack}, settings or {})
        data, front = load_dataset(settings), trained_model().client
        halves = Halves(front, build_halves(settings, data.task, 0).server, (3, 14, 14))
        held = data.subset(data.train[::5])
        self.context = AttackContext(
            round,
            data.task,
            settings.for_clients(),
            DefenseSettings(tas=tas),
            halves,
            front.state_dict(),
            held,
            generator(client, round),
            5,
        )
        self.campaign = AttackHooks(
            build_attacks(settings, data.task), self.context, client=client, samples=len(ROWS)
        )
        self.images, self.labels = data.subset(data.test[::5]).batch(ROWS)
        self.clean = front(self.images).detach()

    def send(self, rows=ROWS):
        self.campaign.draw(rows)
        self.sent_images, labels = self.campaign.inputs(self.images[rows], self.labels[rows], rows)
        smashed, labels = self.campaign.smashed(self.context.halves.client(self.sent_images), labels)
        return Record(smashed.detach(), labels)


def test_label_attacks():
    labels = Attacker("none").labels
    assert torch.equal(Attacker("lp").send().labels, (labels + 1) % 10)
    assert Attacker(
        "lp-constant", {"attack-options.lp-constant.target": 4}
    ).send().labels.unique().tolist() == [4]
    targeted = Attacker("lp-targeted")
    assert torch.equal(targeted.send().labels, labels.clamp_min(1))
    assert targeted.campaign.poisoned_rows() == (labels == 0).nonzero()[:, 0].tolist()


@pytest.mark.parametrize("scale", [1, 0.1])
def test_noise_has_the_stated_size(scale):
    on_inputs, on_smashed = (Attacker(name, {"attack-scale": scale}) for name in ("dp", "sp"))
    on_inputs.send()
    assert (on_inputs.sent_images - on_inputs.images).std() == pytest.approx(10 * scale, rel=0.02)
    added = on_smashed.send().smashed - on_smashed.clean
    assert added.std() / on_smashed.clean.std() == pytest.approx(3 * scale, rel=0.02)


def test_a_share_means_the_same_samples_in_every_round_and_part():
    first, later = (Attacker("lp+sp", {"poison-ratio": 0.3}, round=number) for number in (1, 9))
    sent, _ = first.send(), later.send()
    relabeled = (sent.labels != first.labels).nonzero()[:, 0].tolist()
    assert len(relabeled) == 60
    assert relabeled == (sent.smashed != first.clean).flatten(1).any(1).nonzero()[:, 0].tolist()
    assert relabeled == first.campaign.poisoned_rows() == later.campaign.poisoned_rows()


def test_each_part_waits_for_its_first_round():
    attacker = Attacker("lp+sp", {"attack-options.lp.start": 3}, round=2)
    sent = attacker.send()
    assert torch.equal(sent.labels, attacker.labels) and not torch.equal(sent.smashed, attacker.clean)


def test_colluders_share_one_pattern():
    first, second = Attacker("sp-shift"), Attacker("sp-shift", client="b", round=2)
    added = torch.cat([attacker.send().smashed - attacker.clean for attacker in (first, second)])
    assert added.std(0).max() < 1e-4 < added.std()


def test_a_spike_is_one_sample_of_a_round():
    attacker = Attacker("sp-spike", {"poison-ratio": 0.01})
    attacker.campaign.draw(ROWS)
    for rows in ROWS.split(64):
        attacker.campaign.inputs(attacker.images[rows], attacker.labels[rows], rows)
        smashed, _ = attacker.campaign.smashed(attacker.clean[rows], attacker.labels[rows])
    assert attacker.campaign.poisoned_rows() == [199] and smashed[-1].std() > 500 * attacker.clean.std()


def test_a_flood_repeats_every_sample():
    assert torch.bincount(Attacker("flood").campaign.draw(ROWS)).unique().tolist() == [8]


def test_the_backdoor_marks_only_a_corner():
    attacker = Attacker("backdoor")
    assert attacker.send().labels.unique().tolist() == [0]
    changed = (attacker.sent_images != attacker.images).any(0)[0]
    assert changed[-4:, -4:].sum() >= 8 and changed.sum() == changed[-4:, -4:].sum()


@pytest.mark.parametrize("name", ["dp-opt", "sp-opt"])
def test_optimized_attacks_raise_the_real_servers_loss_within_their_bound(name):
    attacker, rows = Attacker(name), ROWS[::10]
    sent, server = attacker.send(rows), trained_model().server
    before, after = (
        functional.cross_entropy(server(z), sent.labels) for z in (attacker.clean[rows], sent.smashed)
    )
    assert after > 3 * before
    if name == "dp-opt":
        assert (attacker.sent_images - attacker.images[rows]).abs().max() == pytest.approx(1, abs=1e-4)
    else:
        assert (sent.smashed - attacker.clean[rows]).abs().max() <= attacker.clean[rows].std() + 1e-4


def test_the_adaptive_attack_does_harm_while_the_real_detectors_scores_stay_close():
    attacker = Attacker("adaptive")
    sent, clean = attacker.send(), Record(attacker.clean, attacker.labels)
    graph = RoundGraph(honest_records(), trained_model().server, 10, DefenseSettings(), seed=99)
    assert graph.score("a", clean).tas.mean() - graph.score("a", sent).tas.mean() < 0.3
    for model in (surrogate(attacker.context), trained_model().server):
        before, after = (functional.cross_entropy(model(r.smashed), r.labels) for r in (clean, sent))
        assert after > 1.5 * before


@pytest.mark.parametrize(("tas", "strength", "gain"), [("witness", 0.2, 7), ("uniform", 0, 1)])
def test_the_adaptive_attack_is_as_loud_as_its_budget_and_the_size_check_allow(tas, strength, gain):
    """Contrast costs next to nothing under the witnesses' score, and dearly under the uniform one."""
    attacker = Attacker("adaptive", {"attack-options.adaptive.strength": strength}, tas=tas)
    ratios = attacker.send().smashed.std((0, 2, 3)) / attacker.clean.std((0, 2, 3))
    assert ratios.tolist() == pytest.approx([gain] * 3, rel=0.25)


def test_the_budget_goes_where_it_does_most_harm():
    harm, cost = torch.tensor([[0.0, 0, 0], [9, 1, 5]]), torch.tensor([[0.0, 0, 0], [0.9, 0.9, 0]])
    assert affordable(harm, cost, budget=0.31).tolist() == [1, 0, 1]


@pytest.mark.parametrize("name", ATTACKS)
def test_every_attack_takes_a_strength_a_share_and_a_first_round(name):
    settings = load_settings(
        {"attack": name, "attack-options": {name: {"strength": 0.5, "share": 0.25, "start": 4}}}
    )
    (attack,) = build_attacks(settings, load_dataset(settings).task)
    assert (attack.strength, attack.share, attack.start) == (0.5, 0.25, 4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"attack": "dp+spp"}, "'spp'. Did you mean 'sp'"),
        ({"attack": "dp+"}, "Unknown attack ''"),
        ({"attack": "dp+dp"}, "twice"),
        ({"attack": "lp", "attack-options.lp.shfit": 2}, "Did you mean 'shift'"),
        ({"attack": "lp", "attack-options.lp.strenght": 2}, "Did you mean 'strength'"),
        ({"attack": "lp", "attack-options.lp.shift": 10}, "changes the label"),
        ({"attack": "lp", "attack-options.lp.share": 30}, "share must be a number from 0 to 1"),
        ({"attack": "lp", "attack-options.strength": 3}, "'strength'"),
        ({"attack": "dp", "attack-options.dp.strength": "much"}, "strength must be a number"),
        ({"attack": "backdoor", "attack-options.backdoor.target": 10}, "from 0 to 9"),
        ({"attack": "json:loads"}, "not a subclass"),
    ],
)
def test_bad_attacks_are_refused_by_name(settings, message):
    settings = load_settings(settings)
    with pytest.raises(HealSplitError, match=message):
        build_attacks(settings, load_dataset(settings).task)
