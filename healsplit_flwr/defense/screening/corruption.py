"""Samples that carry no signal. Unlike a wrong label, this shows without a comparison between clients."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from healsplit_flwr.defense.graph.features import raw_view
from healsplit_flwr.support.seeds import seeded

POOL = 2048
_RANK = 48
_NARROWEST = 128
"""In fewer dimensions, noise lies along the data's axes too often."""
_CLEAR = 0.3
_ROUGH_BAR, _BAR = 0.3, 0.4
_LOUDNESS = 8


@dataclass(frozen=True)
class Screen:
    """The directions that a round's samples share. Noise shares none, however much of it there is."""

    axes: Tensor
    """(width, rank), orthonormal."""
    bar: float
    """The least share of a sound sample's energy that lies along them."""
    seed: int

    @classmethod
    def fit(cls, pools: Sequence[Tensor], *, seed: int) -> "Screen | None":
        """Fit to some smashed data of each client. None if real samples cannot be told from noise."""
        view = functional.normalize(raw_view(torch.cat(list(pools)), seed))
        owners = torch.arange(len(pools)).repeat_interleave(torch.tensor([len(pool) for pool in pools]))
        fitted, held_out, owners = view[::2], view[1::2], owners[1::2]
        rank = min(_RANK, view.shape[1] // 8, len(fitted) // 12)  # More axes would also fit noise.
        if view.shape[1] < _NARROWEST or rank < _RANK / 3:
            return None
        chance, axes = rank / view.shape[1], _axes(fitted, rank, seed)
        shares = _explained(held_out, axes)
        best = float(shares.quantile(0.9))
        rough = chance + _ROUGH_BAR * (best - chance)
        if best - chance <= _CLEAR or not _is_credible(shares, shares >= rough, owners, chance):
            return None
        # Much noise takes some of the axes for itself, so they are fitted again without the worst of it.
        if rank < len(sound := fitted[_explained(fitted, axes) >= rough]) < len(fitted):
            axes = _axes(sound, rank, seed)
        usual = float(_explained(held_out[shares >= rough], axes).median())
        return cls(axes, chance + _BAR * (usual - chance), seed)

    def corrupt(self, smashed: Tensor) -> Tensor:
        return _explained(functional.normalize(raw_view(smashed, self.seed)), self.axes) < self.bar


def loud(smashed: Tensor) -> Tensor:
    """The samples of a batch that vary many times as much as its quietest quarter. It needs no history."""
    spread = smashed.flatten(1).std(1, correction=0)
    quiet = spread.quantile(0.25)
    return (spread > _LOUDNESS * quiet) & (quiet > 0)


def _is_credible(shares: Tensor, sound: Tensor, owners: Tensor, chance: float) -> bool:
    """Whether the samples that fail are really noise.

    A few clients could send very regular samples, beside which all real ones would fail. So most clients must
    have samples that pass, unless the failing ones fit the axes no better than random vectors do.
    """
    with_sound = owners.bincount(sound.float()) > owners.bincount() / 4
    return 2 * int(with_sound.sum()) > len(with_sound) or float(shares[~sound].median()) < 2 * chance


def _axes(view: Tensor, rank: int, seed: int) -> Tensor:
    with seeded(seed, "screen"):
        return torch.svd_lowrank(view, q=rank)[2]


def _explained(view: Tensor, axes: Tensor) -> Tensor:
    return (view @ axes).square().sum(1)
