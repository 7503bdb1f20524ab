import torch
from torch import nn

from healsplit_flwr.compute import in_parallel
from healsplit_flwr.training.spill import Spill
from healsplit_flwr.training.variance import gradient_variance
from healsplit_flwr.types import Record


def test_weights_come_back_as_they_were_from_many_threads():
    spill, rng = Spill(), torch.Generator().manual_seed(0)
    originals = [
        {
            "weight": torch.randn(2, 3, 4, 5, generator=rng).contiguous(memory_format=torch.channels_last),
            "mask": torch.tensor([True, False, True]),
            "counter": torch.tensor(number),
            "nothing": torch.empty(0, 2),
        }
        for number in range(40)
    ]

    def round_trip(weights):
        kept = spill.keep(weights)
        kept["weight"].zero_()  # A reader's changes stay its own.
        return kept

    for kept, original in zip(in_parallel(round_trip, originals), originals, strict=True):
        torch.testing.assert_close(dict(kept), original, rtol=0, atol=0)


def test_gradient_variance_worked_on_paper():
    half = nn.Linear(1, 2, bias=False)
    nn.init.zeros_(half.weight)
    # Both classes get 1/2, so a sample z of class 0 has the gradient (-z/2, z/2): here (-1, 1) and (-3, 3).
    records = {name: Record(torch.tensor([[z]]), torch.tensor([0])) for name, z in (("a", 2.0), ("b", 6.0))}
    assert gradient_variance(half, records, seed=0) == 2
