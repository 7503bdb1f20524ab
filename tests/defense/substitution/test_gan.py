import math

import pytest
import torch

from healsplit_flwr.defense.substitution.gan import Gan, discriminator_loss, generator_loss
from healsplit_flwr.defense.substitution.subspace import Subspace
from healsplit_flwr.support.seeds import generator, seeded
from healsplit_flwr.types import Record


def test_losses_worked_on_paper():
    real, fake = torch.tensor([math.log(3)]), torch.tensor([-math.log(4)])  # D gives 3/4 and 1/5.
    assert discriminator_loss(real, fake).item() == pytest.approx(-math.log(3 / 4) - math.log(4 / 5))
    assert generator_loss(fake).item() == pytest.approx(math.log(5))


def test_the_gan_learns_the_spread_of_each_class():
    rng, labels = generator(0), torch.arange(2000) % 2
    spreads = torch.tensor([[1.4, 0.2], [0.2, 1.4]])
    with seeded(0):
        gan = Gan(2, 2)
    gan.fit(torch.randn(2000, 2, generator=rng) * spreads[labels], labels, steps=400, rng=rng)
    with torch.no_grad():
        made = gan.sample(labels, rng)
    assert torch.allclose(torch.stack([made[labels == label].std(0) for label in (0, 1)]), spreads, atol=0.4)


def test_codes_are_white_and_restore_their_samples():
    labels = torch.arange(300) % 3
    record = Record(
        torch.randn(300, 2, 3, generator=generator(0)) * torch.arange(1.0, 4) + labels.view(-1, 1, 1), labels
    )
    subspace = Subspace.fit(record, 3, like=None, seed=0)
    codes = subspace.encode(record)
    assert torch.allclose(codes.T @ codes / 300, torch.eye(6), atol=1e-3)
    assert torch.allclose(subspace.decode(codes, labels), record.smashed, atol=1e-3)


def test_codes_keep_their_meaning_in_the_next_round():
    labels = torch.zeros(4000, dtype=torch.int64)
    before, after = (Record(torch.randn(4000, 5, generator=generator(day)), labels) for day in range(2))
    first = Subspace.fit(before, 1, like=None, seed=0)
    second = Subspace.fit(after, 1, like=first.frame, seed=1)
    assert torch.allclose(second.encode(before), first.encode(before), atol=0.3)
