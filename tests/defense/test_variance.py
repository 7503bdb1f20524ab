import torch
from torch import nn

from healsplit_flwr.defense.variance import gradient_variance
from healsplit_flwr.types import Record


def test_gradient_variance_worked_on_paper():
    half = nn.Linear(1, 2, bias=False)
    nn.init.zeros_(half.weight)
    # Both classes get 1/2, so a sample z of class 0 has the gradient (-z/2, z/2): here (-1, 1) and (-3, 3).
    records = {name: Record(torch.tensor([[z]]), torch.tensor([0])) for name, z in (("a", 2.0), ("b", 6.0))}
    assert gradient_variance(half, records, seed=0) == 2
