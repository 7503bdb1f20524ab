import pytest
import torch

from healsplit_flwr.defense.screening.corruption import Screen, loud
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Record
from tests.helpers.digits import noisy, smashed_digits


@pytest.mark.parametrize("share", [0, 0.3, 0.8])
def test_the_screen_finds_noise_even_where_it_is_the_majority(share):
    digits, count = smashed_digits(), int(share * 2000)
    pool = Record.joined([noisy(digits).take(torch.arange(count)), digits.take(torch.arange(count, 2000))])
    screen, unseen = Screen.fit(pool.smashed.split(200), seed=0), smashed_digits("test")
    assert screen.corrupt(unseen.smashed).float().mean() < 0.005
    assert screen.corrupt(noisy(unseen).smashed / 3).float().mean() > 0.98  # Quiet noise is noise too.


@pytest.mark.parametrize("shape", [(900, 3, 14, 14), (900, 16), (20, 600)])
def test_there_is_no_screen_for_data_without_structure_width_or_numbers(shape):
    smashed = torch.randn(shape, generator=generator(0)) + (5 if shape[0] < 900 or len(shape) == 2 else 0)
    assert Screen.fit(smashed.chunk(4), seed=0) is None


def test_loudness_worked_on_paper():
    # The spreads are 1, 1, 1, 7 and 9, so their lower quartile is 1.
    batch = torch.tensor([1.0, 1, 1, 7, 9])[:, None] * torch.tensor([-1, 1])
    assert loud(batch).tolist() == [False] * 4 + [True]
    assert not loud(torch.cat([torch.zeros(3, 2), batch[:2]])).any() and not loud(batch[-1:]).any()


def test_a_minority_with_very_regular_samples_cannot_have_the_rest_called_noise():
    rng = generator(0)
    centers = torch.randn(10, 1024, generator=rng)
    diffuse = [
        centers.repeat_interleave(20, 0) + 1.8 * torch.randn(200, 1024, generator=rng) for _ in range(6)
    ]
    regular = [torch.randn(5, 1024, generator=rng).repeat(40, 1)] * 4
    assert Screen.fit(diffuse + regular, seed=0) is None
