import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from healsplit_flwr.aggregation.guard import Contribution, guarded_average
from healsplit_flwr.aggregation.weights import WeightLayout
from healsplit_flwr.attacks import Overview
from healsplit_flwr.attacks.weights import Alie, Ascent, Ipm, MinMax
from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.support.seeds import generator
from tests.attacks.test_samples import Attacker


def overview(honest, uphill=None):
    return Overview(honest, 2, DefenseSettings(), lambda _: uphill)


def test_own_updates_are_changed_and_buffers_are_not():
    flipping, shaking = Attacker("sign-flip"), Attacker("wp")
    start, layout = flipping.context.start, WeightLayout.of(flipping.context.halves.client)
    trained = start | layout.moved(start, torch.full_like(layout.vector(start), 0.25))
    flipped, shaken = flipping.campaign.weights(trained), shaking.campaign.weights(trained)
    assert torch.allclose(layout.updates(start, [flipped]), torch.tensor(-0.25))
    assert layout.updates(trained, [shaken]).std() == pytest.approx(1, rel=0.15)
    assert all(torch.equal(shaken[name], trained[name]) for name in layout.buffers)


def test_alie_and_ipm_worked_on_paper():
    honest = torch.tensor([[1.0, 5.0], [3.0, 5.0]])  # Mean (2, 5), deviation (1, 0).
    assert Alie().collude(overview(honest)).tolist() == [0.5, 5]
    assert Ipm().collude(overview(honest)).tolist() == [-4, -10]


@given(st.integers(0, 10_000))
def test_min_max_goes_exactly_as_far_as_honest_updates_are_apart(seed):
    honest = torch.randn(8, 30, generator=generator(seed))
    update = MinMax().collude(overview(honest))
    assert (honest - update).norm(dim=1).max() == pytest.approx(
        torch.cdist(honest, honest).max().item(), rel=1e-4
    )


@given(st.integers(0, 10_000))
def test_ascent_stays_just_inside_the_real_guard(seed):
    honest, uphill = (
        torch.randn(8, 200, generator=generator(seed)),
        torch.randn(200, generator=generator(seed, 1)),
    )
    for strength, rejections in ((0.95, 0), (1.05, 2)):
        update = Ascent(strength=strength).collude(overview(honest, uphill))
        parts = {str(n): Contribution({"w": w}, 1) for n, w in enumerate([*honest, update, update])}
        _, rejected = guarded_average(
            {"w": torch.zeros(200)}, parts, WeightLayout(("w",), ()), reject_factor=4
        )
        assert len(rejected) == rejections and torch.cosine_similarity(update, uphill, 0) > 0.95
