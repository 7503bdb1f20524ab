import math

import pytest
import torch
from torch import nn

from healsplit_flwr.defense.substitution.demand import by_scarcity, class_errors
from healsplit_flwr.types import Record


def test_a_class_is_wanted_for_being_scarce_and_for_being_badly_known():
    # The mean count is 50, so the scarcities are 0 + 15, 75 + 15 and 75 + 15.
    chances = torch.tensor([[0.92, 0.08, 0], [0.08, 0.92, 0], [0.48, 0, 0.52]])
    found = by_scarcity(torch.tensor([100, 25, 25]), nn.Identity(), Record(chances.log(), torch.arange(3)))
    assert found.tolist() == pytest.approx([1.5, 9, 45])


def test_a_classs_error_is_the_probability_given_to_other_labels():
    logits = torch.tensor([[math.log(8), 0, 0], [0, 0, 0], [0, math.log(2), 0]])
    half = nn.Sequential(nn.Dropout(0.9)).train()
    errors = class_errors(half, Record(logits, torch.tensor([0, 0, 1])), classes=3)
    assert errors.tolist() == pytest.approx([(0.2 + 2 / 3) / 2, 0.5, 0])
    assert half[0].training


def test_a_half_may_squeeze_a_batch_of_one():
    class Squeezing(nn.Module):
        def forward(self, smashed):
            return smashed.squeeze()

    one = Record(torch.zeros(1, 2), torch.tensor([1]))
    assert class_errors(Squeezing(), one, classes=2).tolist() == [0, 0.5]
