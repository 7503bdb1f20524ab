"""What one sample or patient can do to a site's sums, whatever it holds and whatever is asked."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from healsplit_flwr.defense.sums import Request, apply, shapes, summarize
from healsplit_flwr.defense.sums.requests import statistic_shapes
from healsplit_flwr.defense.sums.summaries import CONSTANT
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.seeds import generator

CLASSES, WIDTH = 4, 7
EVERYTHING = dict.fromkeys(statistic_shapes(CLASSES, WIDTH), 0.1)
SHAPES = {
    **dict.fromkeys(["length", "sure", "rate"], ()),
    **dict.fromkeys(["axes", "probes"], (WIDTH, WIDTH)),
    "center": (WIDTH,),
    "weight": (CLASSES, WIDTH),
    "bias": (CLASSES,),
    "pattern": (CLASSES, CLASSES),
}
SCALES = st.sampled_from([0.0, 1e-30, 1e-3, 1.0, 1e3, 1e11])


def request(rng, scales=(1.0,) * 9, **changes):
    pairs = zip(SHAPES.items(), scales, strict=True)
    tensors = {name: scale * torch.randn(shape, generator=rng) for (name, shape), scale in pairs}
    return Request("step", EVERYTHING, tensors | {"common": torch.tensor(1.0)} | changes)


def moves(asked, features, labels, groups, added):
    """How far each sum moves when the rows in the mask `added` join the others."""
    more, fewer = (
        summarize(asked, features[rows], labels[rows], groups[rows], classes=CLASSES)
        for rows in (slice(None), ~added)
    )
    return {
        name: float((more[name].value - fewer[name].value).norm()) / more[name].sensitivity for name in more
    }


@settings(max_examples=100)
@given(
    st.integers(0, 999),
    st.lists(SCALES, min_size=9, max_size=9),
    SCALES,
    st.sampled_from([0.0, 1.0, 1e-44, 1e38, math.inf, math.nan]),
    st.integers(1, 12),
)
def test_a_patient_moves_no_sum_by_more_than_its_sensitivity(seed, scales, usual, odd, samples):
    rng = generator(seed)
    added = torch.randperm(12, generator=rng) < samples
    features = torch.randn(12, WIDTH, generator=rng) * torch.where(added, odd, usual)[:, None]
    labels, groups = (torch.randint(CLASSES, (12,), generator=rng) for _ in range(2))
    found = moves(request(rng, scales), features, labels, groups.masked_fill(added, -1), added)
    assert found.keys() == EVERYTHING.keys() and all(move <= 1 + 1e-9 for move in found.values())


def test_the_sensitivity_is_reached():
    rng, added = generator(0), torch.arange(3) == 0
    asked = request(rng, weight=torch.zeros(CLASSES, WIDTH), sure=torch.tensor(0.0), rate=torch.tensor(0.0))
    found = moves(asked, torch.randn(3, WIDTH, generator=rng), torch.ones(3).long(), torch.arange(3), added)
    assert found.pop("lengths") > 0.7 and list(found.values()) == pytest.approx([1] * 7)


def test_a_head_of_which_only_rounding_errors_are_left_does_not_couple_samples():
    rng = generator(0)
    features = torch.randn(67, WIDTH, generator=rng)
    features[:, 4:] = features[:, :3]
    half = 1e11 * torch.randn(CLASSES, 3, generator=rng).double()
    weight = torch.cat([half, torch.zeros(CLASSES, 1), -half], 1)
    asked = request(rng, weight=weight, bias=torch.zeros(CLASSES), sure=torch.tensor(1e-30))
    assert not summarize(asked, features, torch.zeros(67).long(), classes=CLASSES)["confusion"].value.any()


def test_the_gradient_is_that_of_logistic_regression_with_each_sample_cut():
    rng, classes = generator(1), 10
    features, labels = torch.randn(9, WIDTH, generator=rng), torch.arange(9)
    head = 4 * torch.randn(classes, WIDTH + 1, generator=rng)
    inputs, expected = functional.pad(features / 3, (0, 1), value=CONSTANT), 0
    labels[:5] = (inputs @ head.T).argmax(1)[:5]  # Some are too short to be cut.
    for row, label in zip(inputs, labels, strict=True):
        own = -torch.func.grad(lambda w, x=row, y=label: functional.cross_entropy(w @ x, y))(head)
        expected += own / own.norm().clamp_min(0.25)
    frame = {"center": torch.zeros(WIDTH), "axes": torch.zeros(WIDTH, WIDTH), "length": torch.tensor(3.0)}
    linear = {"weight": head[:, :-1] / 3, "bias": head[:, -1] * CONSTANT}
    found = summarize(Request("step", {"gradient": 1}, frame | linear), features, labels, classes=classes)
    assert torch.allclose(found["gradient"].value.float(), expected, atol=1e-4)


def test_a_patient_counts_once_and_no_sample_counts_nothing():
    asked, labels = Request("center", {"counts": 1.0}), torch.tensor([0, 0, 0, 1, 2])
    found = summarize(asked, torch.ones(5, WIDTH), labels, torch.tensor([7, 7, 7, 7, 3]), classes=CLASSES)
    assert found["counts"].value.tolist() == [0.75, 0.25, 1, 0]
    empty = summarize(request(generator(0)), torch.ones(0, WIDTH), labels[:0], labels[:0], classes=CLASSES)
    assert {name: found.value.shape for name, found in empty.items()} == statistic_shapes(CLASSES, WIDTH)


@pytest.mark.parametrize(
    "asked",
    [
        Request("step", {"features": 0.1}),
        Request("step", {"counts": 0.0}),
        Request("step", {"counts": math.nan}),
        Request("step", {"sums": 0.1}),
        Request("step", {}, {"center": torch.zeros(WIDTH + 1)}),
        Request("step", {}, {"center": torch.full((WIDTH,), math.nan)}),
        Request("step", {}, {"center": torch.full((WIDTH,), 1e30)}),
        Request("step", {}, {"center": torch.zeros(WIDTH, dtype=torch.complex64)}),
        Request("step", {}, {"rows": torch.zeros(1)}),
    ],
)
def test_a_bad_request_is_refused_before_any_data_is_seen(asked):
    with pytest.raises(HealSplitError, match="main server"):
        shapes(asked, CLASSES, WIDTH)
    with pytest.raises(HealSplitError, match="main server"):
        apply(asked, torch.ones(0, WIDTH), torch.ones(0).long(), classes=CLASSES)
