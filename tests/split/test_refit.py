import pytest
import torch
from torch import nn

from healsplit_flwr.config import TrainingSettings
from healsplit_flwr.split.refit import RefitSamples, balanced, refit
from healsplit_flwr.types import Record


def test_balancing_worked_on_paper():
    # The classes weigh 27, 2 and 1, so 10 on average. The rare ones would gain 5 and 10 times, and stop at 4.
    found = balanced(torch.tensor([0, 0, 1, 3]), torch.tensor([9.0, 18, 2, 1]))
    assert found.tolist() == pytest.approx([10 / 3, 20 / 3, 8, 4])


def refitted_bias(*shares):
    half = nn.Linear(1, 2)
    start = {"weight": torch.zeros(2, 1), "bias": torch.zeros(2)}
    return refit(half, start, shares, TrainingSettings(optimizer="sgd", learning_rate=0.4), seed=0)["bias"]


def test_one_step_worked_on_paper():
    # 128 samples make one step. Its gradient is (-1/2, 1/2), at a quarter of the learning rate.
    record = Record(torch.zeros(256, 1), (torch.arange(256) >= 128).long())
    assert refitted_bias(RefitSamples(record, torch.arange(128), 128)).tolist() == pytest.approx(
        [0.05, -0.05]
    )


def test_a_flood_counts_by_its_weight_and_not_by_its_samples():
    zeros, ones = (
        Record(torch.zeros(size, 1), torch.full((size,), label)) for label, size in enumerate([2000, 20_000])
    )
    assert refitted_bias(RefitSamples.whole(zeros), RefitSamples(ones, torch.arange(20_000), 1))[0] > 1


def test_too_few_samples_for_a_step_change_nothing():
    assert not refitted_bias(RefitSamples.whole(Record(torch.zeros(100, 1), torch.zeros(100).long()))).any()
