"""Judging sites by their sums. `values` is (sites, ...), and `noises` is (sites,): each value's deviation."""

import torch
from torch import Tensor

from healsplit_flwr.defense.sites.camps import FEW_CLASSES
from healsplit_flwr.defense.sites.root import REFUTED

_DEVIATIONS = 3
_MOST_WEIGHT = 3
"""However many samples a site claims, it weighs no more than so many usual sites."""
_LONGER = 4
"""A site's sum may have so many times the usual energy."""
_SKEW = 0.5
"""The squared length of a class's mean term is taken to be this."""
_FEWEST_PEERS = 3
_MOST_SAMPLES = 1e9


def most_samples(counts: Tensor, noise: float) -> float:
    """The most that a site with these noised counts can hold."""
    return min(_MOST_SAMPLES, float(counts.double().sum()) + 6 * noise * len(counts) ** 0.5)


def is_possible(value: Tensor, noise: float, size: float) -> bool:
    """Whether `size` terms of length 1 and the noise could give this. An honest sum fails once in 10^8."""
    return float(value.double().norm()) <= 1.001 * size + 1 + noise * (value.numel() ** 0.5 + 6)


def base_weights(sizes: Tensor, mus: Tensor) -> Tensor:
    """Of each site's sums. They are 1, except for a very large site, or one that is mostly noise."""
    if not len(sizes):
        return sizes
    clarity = sizes * mus.clamp(max=1e3).square()
    most = _MOST_WEIGHT * sizes.median() if len(sizes) >= _FEWEST_PEERS else sizes.max()
    return (most / sizes).minimum(2 * clarity / clarity.quantile(0.5)).clamp(max=1)


def influence_weights(values: Tensor, noises: Tensor, sizes: Tensor, skews: Tensor) -> Tensor:
    """Lower the weight of a site that pulls much harder than the others, alone or in step with some.

    A sum's product with another site's, or with itself less the noise's part, holds no noise on average.
    So accomplices who send one direction in place of their noise stand out too. A site with an unusual mix of
    classes, by `skews`, honestly pulls harder.
    """
    if len(values) < _FEWEST_PEERS:
        return torch.ones(len(values))
    means, noises, count = values.flatten(1) / sizes[:, None], noises / sizes, values[0].numel()
    products = means @ means.T - (noises.square() * count).diag()
    own = products.diagonal().clamp_min(0)
    usual = own.median().maximum(products.amax(1).median())
    luck = _DEVIATIONS * noises * (2 * count * noises.square() + 4 * usual).sqrt()
    allowed = _LONGER * usual + _SKEW * skews + luck + 1 / sizes
    return 1 / (products / allowed.outer(allowed).sqrt()).amax(1).clamp_min(1)


def opposed_by_peers(values: Tensor, noises: Tensor, sizes: Tensor, skews: Tensor) -> Tensor:
    """A mask of the sites that pull against most others, where those clearly pull together."""
    if len(values) < _FEWEST_PEERS:
        return torch.zeros(len(values), dtype=torch.bool)
    means, noises = values.flatten(1) / sizes[:, None], noises / sizes
    agreement = (means @ means.T).fill_diagonal_(torch.nan).nanquantile(0.5, dim=1)
    usual, luck = agreement.median(), _DEVIATIONS * noises * means.norm(dim=1).median()
    return (usual > luck.median()) & (agreement + luck + (_SKEW * skews * usual).sqrt() < -usual / 2)


def refuted_by_peers(sums: Tensor, counts: Tensor, noises: Tensor) -> Tensor:
    """A mask of the sites whose classes are clearly not what most others hold under the same labels."""
    if len(sums) < _FEWEST_PEERS:
        return torch.zeros(len(sums), dtype=torch.bool)
    sums, counts = _contrasts(sums, counts)
    shared = (counts @ counts.T).clamp_min(1e-6)
    # The mean product of two samples with the same label, one of each site.
    products = (sums.flatten(1) @ sums.flatten(1).T / shared).fill_diagonal_(torch.nan)
    luck = _luck(sums, counts, noises, sums) / shared
    usual = products.nanquantile(0.5, dim=1).median()
    telling = (_DEVIATIONS * luck < 2 * usual).fill_diagonal_(False)
    against = telling & (products + _DEVIATIONS * luck < REFUTED * usual)
    return (against.sum(1) > 1) & (2 * against.sum(1) > telling.sum(1))


def refuted_by_root(sums: Tensor, counts: Tensor, noises: Tensor, declared: Tensor, root: Tensor) -> Tensor:
    """As `refuted_by_peers`. `declared` and `root` are the factors of the root's own class sums."""
    sums, counts = _contrasts(sums, counts)
    own, held = _contrasts((declared.T @ root)[None], declared.sum(0)[None])
    shared = (counts @ held[0]).clamp_min(1e-6)
    products, luck = (sums * own).sum((1, 2)) / shared, _luck(sums, counts, noises, own)[:, 0] / shared
    alone = root.square().sum() * (held.sum() / len(root))
    itself = (own.square().sum() - alone) / (held.square().sum() - held.sum()).clamp_min(1)
    # The root's agreement with itself bounds the standard, or one site could set it as it likes.
    standard = (products - luck).max().clamp(itself / 2, 1.25 * itself)
    return products + _DEVIATIONS * luck < REFUTED * standard


def opposed_by_root(values: Tensor, noises: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """A mask of the sites whose gradient clearly harms the root, whose own has these factors."""
    gains = torch.einsum("rc,scw,rw->sr", left, values, right)
    luck = (gains.var(1) * len(left) + (noises * (left.T @ right).norm()).square()).sqrt()
    return gains.sum(1) < -_DEVIATIONS * luck


def _contrasts(sums: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """With few classes, a site's other patients or missing columns could outweigh what its labels say.

    Its classes are then compared only with one another.
    """
    if counts.shape[1] >= FEW_CLASSES:
        return sums, counts
    mix = counts / counts.sum(1, keepdim=True).clamp_min(1e-6)
    return sums - mix[..., None] * sums.sum(1, keepdim=True), counts * (1 - mix)


def _luck(sums: Tensor, counts: Tensor, noises: Tensor, others: Tensor) -> Tensor:
    """(sites, others): the deviation of their sums' products, from the noise and from sampling."""
    # A sample is taken to spread over 16 directions, which is few.
    variances = noises[:, None].square() + counts / min(16, sums.shape[2])
    return (2 * variances @ others.square().sum(2).T).sqrt()
