import pytest
import torch
from torch import nn

from healsplit_flwr.aggregation.guard import Contribution, guarded_average
from healsplit_flwr.aggregation.weights import WeightLayout

LAYOUT = WeightLayout(("w",), ("mean",))


def model(w, mean=0.0, counter=7):
    return {"w": torch.tensor([float(w)]), "mean": torch.tensor([mean]), "counter": torch.tensor(counter)}


def average(*contributions):
    named = {str(number): part for number, part in enumerate(contributions)}
    return guarded_average(model(0, counter=3), named, LAYOUT, reject_factor=4)


def test_rejection_and_clipping_worked_on_paper():
    # The median is 3 and the distances are 2, 1, 0, 3 and 97, with median 2. So 6 becomes 5, and 100 goes.
    weights, rejected = average(*(Contribution(model(w), share=1) for w in (1, 2, 3, 6, 100)))
    assert list(rejected) == ["4"] and weights["w"].item() == pytest.approx((1 + 2 + 3 + 5) / 4)


def test_buffers_take_the_median_and_counters_stay_out():
    weights, _ = average(*(Contribution(model(1, mean), share=1) for mean in (1.0, 2.0, 4.0, 1e9)))
    assert weights["mean"].item() == 3
    assert weights["counter"].dtype == torch.int64 and weights["counter"] == 3


@pytest.mark.parametrize(
    ("w", "work", "kept"), [(30, 1, False), (30, 8, True), (1, 1, False), (1, 0.1, True)]
)
def test_counted_work_explains_an_unusual_distance(w, work, kept):
    usual = [Contribution(model(w), share=1) for w in (9, 9.5, 10, 10.5, 11)]
    assert (not average(*usual, Contribution(model(w), share=1, work=work))[1]) == kept


def test_healed_replicas_set_no_standard():
    real = [Contribution(model(w, mean=1.0), share=1) for w in (1, 2, 3)]
    weights, rejected = average(*real, *[Contribution(model(50, mean=9.0), share=1, synthetic=True)] * 4)
    assert len(rejected) == 4 and weights["w"].item() == pytest.approx(2) and weights["mean"].item() == 1


@pytest.mark.parametrize(("w", "work", "mean"), [(3, 1, 1.5), (101, 1, 1), (-101, 1, 1), (9, 4, 3)], ids=str)
def test_of_two_clients_a_far_longer_update_is_rejected_unless_its_work_explains_it(w, work, mean):
    weights, rejected = average(Contribution(model(1), share=3), Contribution(model(w), share=1, work=work))
    assert list(rejected) == ["1"] * (mean == 1) and weights["w"].item() == pytest.approx(mean)


def test_a_layout_leaves_out_counters_and_frozen_weights():
    norm = nn.BatchNorm1d(2)
    norm.bias.requires_grad_(False)
    assert WeightLayout.of(norm) == WeightLayout(("weight",), ("running_mean", "running_var"))
