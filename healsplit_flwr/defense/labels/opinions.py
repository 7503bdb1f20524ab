"""An opinion on every label of every site, from smashed data that may be too much for memory."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from healsplit_flwr.defense.graph.features import MAX_WIDTH, narrowed, raw_view, trunk_features
from healsplit_flwr.defense.labels.estimate import Estimate, estimate
from healsplit_flwr.models.base import evaluating
from healsplit_flwr.support.holding import map_at
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Record

MOST_VALUES = 2**26
"""Of the samples that are judged together, counting each one's features and classes."""
_BLOCK = 2048
_MOST_WEIGHT = 3
"""However many samples a site sends, it teaches no more than so many usual sites."""

Extra = Callable[[Tensor, Tensor, Tensor], Tensor]
"""One more value for each sample, from the features, the posterior and the mask of samples that teach."""


@dataclass(frozen=True)
class SiteSamples:
    record: Record
    sound: Tensor
    """False for a corrupt sample."""
    teaches: Tensor | bool = True
    teaches_first: bool = True
    """Whether the heads may learn its labels as they are declared."""
    held_out: "SiteSamples | None" = None
    """Its validation and test samples, which teach nothing. In its opinions they come last."""
    validation: int = 0
    """Of held-out samples, so many come before the test samples."""

    @classmethod
    def sound_ones(cls, record: Record, teaches: bool = True, first: bool = True) -> "SiteSamples":
        return cls(record, torch.ones(len(record), dtype=torch.bool), teaches, first)


@dataclass(frozen=True)
class Opinions:
    by_site: dict[str, Tensor]
    """(samples, 4): the chance that the label is right, the likeliest other class, its chance, the extra."""
    estimate: Estimate
    """Its sites are numbered in the same order."""


def form_opinions(
    sites: Mapping[str, SiteSamples],
    server_half: nn.Module,
    classes: int,
    *,
    deep: bool,
    seed: int,
    extra: Extra | None = None,
) -> Opinions:
    """If there are too many samples, the large sites' take turns beside all of the small sites'."""
    embed = partial(_embedded, server_half, deep, seed)
    parts, sizes = list(sites.values()), [len(site.record) for site in sites.values()]
    room = MOST_VALUES // (embed(parts[0].record.smashed, torch.arange(1)).shape[1] + 8 * classes)
    turns = [1 if sum(sizes) <= room else -(-size // max(1, room // len(sizes))) for size in sizes]
    records = [(number, part.record) for number, part in enumerate(parts)]
    records += [(number, part.held_out.record) for number, part in enumerate(parts) if part.held_out]
    roles, results = _roles(parts, seed), [torch.zeros(len(record), 4) for _, record in records]
    for turn in reversed(range(max(turns))):
        taken = [torch.arange(len(record))[turn % turns[n] :: turns[n]] for n, record in records]
        chosen = [(*owned, rows) for owned, rows in zip(records, taken, strict=True) if len(rows)]
        held, blocks = zip(
            *((r.smashed, b) for _, r, rows in chosen for b in rows.split(_BLOCK)), strict=True
        )
        with evaluating(server_half):
            features = torch.cat(map_at(held, embed, held, blocks, threads=True))
        labels = torch.cat([record.labels[rows] for _, record, rows in chosen])
        owners = torch.cat([torch.full_like(rows, number) for number, _, rows in chosen])
        masks = torch.cat([own[rows] for own, rows in zip(roles, taken, strict=False)])
        firsts = torch.tensor([part.held_out.validation if part.held_out else 0 for part in parts])
        tested = torch.cat([rows for *_, rows in chosen]) >= firsts[owners]
        found = estimate(features, labels, owners, masks, classes, seed=seed, tested=tested)
        support, suggested = found.posterior.scatter(1, labels[:, None], -1).max(1)
        teaching = functional.pad(masks[:, 1], (0, len(labels) - len(masks)))
        more = extra(features, found.posterior, teaching) if extra else torch.zeros(len(labels))
        table = torch.stack([found.posterior.gather(1, labels[:, None])[:, 0], suggested, support, more], 1)
        for result, rows, values in zip(results, taken, table.split(list(map(len, taken))), strict=True):
            result[rows] = values
    for (number, _), result in zip(records[len(parts) :], results[len(parts) :], strict=True):
        results[number] = torch.cat([results[number], result])
    return Opinions(dict(zip(sites, results, strict=False)), found)


def _embedded(server_half: nn.Module, deep: bool, seed: int, held: Tensor, rows: Tensor) -> Tensor:
    smashed = held[rows]
    if smashed.ndim == 2 and not deep:  # No label has touched these vectors, so they count as they are.
        return narrowed(smashed, seed)
    views = [narrowed(trunk_features(server_half, smashed), seed)]
    views += [raw_view(smashed, seed)] if smashed[0].numel() <= MAX_WIDTH else []
    return torch.cat([functional.normalize(view) for view in views], 1)


def _roles(sites: list[SiteSamples], seed: int) -> list[Tensor]:
    most, rng, roles = _MOST_WEIGHT * statistics.median(len(s.record) for s in sites), generator(seed), []
    for site in sites:
        teaching = site.sound & site.teaches & (torch.randperm(len(site.record), generator=rng) < most)
        roles.append(torch.stack([site.sound, teaching, teaching & site.teaches_first], 1))
    return roles
