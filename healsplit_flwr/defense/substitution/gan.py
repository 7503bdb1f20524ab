"""A class-conditional GAN on whitened codes (Eq. 6)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from healsplit_flwr.support import eager

_HIDDEN = 128
_BATCH = 128
_LEARNING_RATE = 1e-3


class _Generator(nn.Module):
    """Starts as the identity, so that an untrained generator gives Gaussian residuals of the right size."""

    def __init__(self, rank: int, classes: int) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(rank, _HIDDEN), nn.Linear(_HIDDEN, rank)
        self.gate, self.log_scale = nn.Embedding(classes, _HIDDEN), nn.Embedding(classes, rank)
        for parameter in (self.last.weight, self.last.bias, self.log_scale.weight):
            nn.init.zeros_(parameter)

    def forward(self, noise: Tensor, labels: Tensor) -> Tensor:
        hidden = torch.tanh(self.first(noise)) * self.gate(labels)
        return noise * self.log_scale(labels).exp() + self.last(hidden)


class _Discriminator(nn.Module):
    def __init__(self, rank: int, classes: int) -> None:
        super().__init__()
        self.first, self.by_class = nn.Linear(rank, 2 * _HIDDEN), nn.Linear(2 * _HIDDEN, classes)

    def forward(self, codes: Tensor, labels: Tensor) -> Tensor:
        # Real and generated codes share their mean, so what tells them apart is their spread.
        return self.by_class(self.first(codes).abs()).gather(1, labels[:, None])


class Gan(nn.Module):
    def __init__(self, rank: int, classes: int) -> None:
        super().__init__()
        self._rank = rank
        self.generator, self.discriminator = _Generator(rank, classes), _Discriminator(rank, classes)

    def sample(self, labels: Tensor, rng: torch.Generator) -> Tensor:
        return self.generator(torch.randn(len(labels), self._rank, generator=rng), labels)

    def fit(self, codes: Tensor, labels: Tensor, *, steps: int, rng: torch.Generator) -> None:
        """Continue training on clean codes (samples, rank)."""
        for_generator, for_discriminator = (
            eager.Adam(network.parameters(), lr=rate, betas=(0.5, 0.99), fused=True)
            for network, rate in ((self.generator, _LEARNING_RATE), (self.discriminator, 2 * _LEARNING_RATE))
        )
        for rows in torch.randint(len(codes), (steps, _BATCH), generator=rng):
            wanted = labels[rows]
            fake = self.sample(wanted, rng)
            real_logits = self.discriminator(codes[rows], wanted)
            _descend(
                for_discriminator, discriminator_loss(real_logits, self.discriminator(fake.detach(), wanted))
            )
            _descend(for_generator, generator_loss(self.discriminator(fake, wanted)))


def discriminator_loss(real_logits: Tensor, fake_logits: Tensor) -> Tensor:
    """Eq. 6: -E log D(z) - E log(1 - D(generated))."""
    return -functional.logsigmoid(real_logits).mean() - functional.logsigmoid(-fake_logits).mean()


def generator_loss(fake_logits: Tensor) -> Tensor:
    """Eq. 6: -E log D(generated)."""
    return -functional.logsigmoid(fake_logits).mean()


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
