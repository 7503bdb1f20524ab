"""Judging sites by their sums. `values` is (sites, ...), and `noises` is (sites,): each value's deviation."""

import torch
from torch import Tensor
from torch.nn import functional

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


def stances_by_peers(values: Tensor, noises: Tensor, sizes: Tensor, skews: Tensor) -> Tensor:
    """1 where a site clearly pulls with the others, -1 where it clearly pulls against them, and else 0."""
    if len(values) < _FEWEST_PEERS:
        return torch.ones(len(values))
    means, noises = values.flatten(1) / sizes[:, None], noises / sizes
    others = _witnesses(means @ means.T) @ means
    agreement, luck = (means * others).sum(1), _DEVIATIONS * noises * others.norm(dim=1)
    usual = agreement.median()
    if usual <= luck.median():  # The others do not pull together.
        return (agreement > luck).float()
    against = agreement + luck + (_SKEW * skews * usual).sqrt() < -usual / 4
    return (agreement > luck).float() - against.float()


def refuted_by_peers(sums: Tensor, counts: Tensor, noises: Tensor) -> Tensor:
    """A mask of the sites whose classes are clearly not what most others hold under the same labels."""
    if len(sums) < _FEWEST_PEERS:
        return torch.zeros(len(sums), dtype=torch.bool)
    sums, counts = _contrasts(sums, counts)
    products, pairs = torch.einsum("scw,tcw->stc", sums, sums), counts[:, None] * counts
    witnesses = _witnesses(products.sum(2) / pairs.sum(2).clamp_min(1e-6))
    own, held = (torch.einsum("st,stc->sc", witnesses, part) for part in (products, pairs))
    # The mean product of two samples with one label, from different sites. Some classes are less distinct.
    usual = (own.sum(1) / held.sum(1).clamp_min(1e-6)).median()
    by_class = witnesses.amax(0) @ own / (witnesses.amax(0) @ held).clamp_min(1e-6)
    expected = (usual * held.sum(1)).minimum(held @ by_class)
    luck = _DEVIATIONS * _luck(counts, noises, torch.einsum("st,tcw->scw", witnesses, sums))
    return (expected > luck) & (own.sum(1) + luck < expected / 2)


def refuted_by_root(sums: Tensor, counts: Tensor, noises: Tensor, declared: Tensor, root: Tensor) -> Tensor:
    """As `refuted_by_peers`. `declared` and `root` are the factors of the root's own class sums."""
    sums, counts = _contrasts(sums, counts)
    own, held = _contrasts((declared.T @ root)[None], declared.sum(0)[None])
    shared = (counts @ held[0]).clamp_min(1e-6)
    products, luck = (sums * own).sum((1, 2)) / shared, _luck(counts, noises, own) / shared
    alone = root.square().sum() * (held.sum() / len(root))
    itself = (own.square().sum() - alone) / (held.square().sum() - held.sum()).clamp_min(1)
    # The root's agreement with itself bounds the standard, or one site could set it as it likes.
    standard = (products - luck).max().clamp(itself / 2, 1.25 * itself)
    return products + _DEVIATIONS * luck < REFUTED * standard


def stances_by_root(values: Tensor, noises: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """As `stances_by_peers`. `left` and `right` are the factors of the root's own gradient."""
    gains = torch.einsum("rc,scw,rw->sr", left, values, right)
    luck = (gains.var(1) * len(left) + (noises * (left.T @ right).norm()).square()).sqrt()
    return gains.sum(1).sign() * (gains.sum(1).abs() > _DEVIATIONS * luck)


def _contrasts(sums: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """With few classes, a site's other patients or missing columns could outweigh what its labels say.

    Its classes are then compared only with one another.
    """
    if counts.shape[1] >= FEW_CLASSES:
        return sums, counts
    mix = counts / counts.sum(1, keepdim=True).clamp_min(1e-6)
    return sums - mix[..., None] * sums.sum(1, keepdim=True), counts * (1 - mix)


def _witnesses(agreements: Tensor) -> Tensor:
    """(sites, sites): each site is compared with the mean of the half that agree best with the others."""
    usual = agreements.clone().fill_diagonal_(torch.nan).nanquantile(0.5, dim=1)
    chosen = (usual >= usual.median()).float()
    return functional.normalize(chosen * (1 - torch.eye(len(usual))), p=1)


def _luck(counts: Tensor, noises: Tensor, others: Tensor) -> Tensor:
    """(sites,): the deviation of each one's product with `others`, from the noise and from sampling."""
    # Samples are taken to spread over 16 directions, which is few, and those of `others` to add as much.
    variances = noises[:, None].square() + 2 * counts / min(16, others.shape[2])
    return (variances * others.square().sum(2)).sum(1).sqrt()
