"""Judging all deposits, a bounded number of samples at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from healsplit_flwr.defense.graph.features import MAX_WIDTH, narrowed, raw_view, trunk_features
from healsplit_flwr.defense.labels.auditor import Auditor, SiteSamples
from healsplit_flwr.defense.labels.relabel import LabelErrors

MOST_VALUES = 2**26
"""Of the samples that are judged together, counting each one's features and classes."""
_BLOCK = 2048


@dataclass(frozen=True)
class AuditContext:
    """What an audit needs of its run."""

    server_half: nn.Module
    classes: int
    label_errors: LabelErrors
    seed: int


def judged(
    sites: Mapping[str, SiteSamples],
    ask: Callable[[Auditor], dict[str, Tensor]],
    context: AuditContext,
    *,
    deep: bool,
) -> dict[str, Tensor]:
    """Ask about every sample. The sites' features are still smashed data, which may lie on disk.

    If there are too many, the large clients' samples take turns beside all of the small clients'.
    """
    width = _embed(next(iter(sites.values())).features[:1], context, deep=deep).shape[1]
    room, sizes = MOST_VALUES // (width + 8 * context.classes), [len(d.labels) for d in sites.values()]
    quota = max(sizes) if sum(sizes) <= room else max(1, room // len(sizes))
    turns = {name: -(-len(site.labels) // quota) for name, site in sites.items()}
    results: dict[str, Tensor] = {}
    for turn in range(max(turns.values())):
        rows = {name: slice(turn % count, None, count) for name, count in turns.items()}
        parts = {name: _part(site, rows[name], context, deep=deep) for name, site in sites.items()}
        for name, values in ask(Auditor(parts, context.classes, seed=context.seed)).items():
            if name not in results:
                results[name] = values.new_empty(len(sites[name].labels), values.shape[1])
            if turn < turns[name]:
                results[name][rows[name]] = values
    return results


def _part(site: SiteSamples, rows: slice, context: AuditContext, *, deep: bool) -> SiteSamples:
    taken = {name: value[rows] for name, value in vars(site).items() if isinstance(value, Tensor)}
    features = torch.cat([_embed(block, context, deep=deep) for block in taken["features"].split(_BLOCK)])
    return replace(site, **taken | {"features": features})


def _embed(smashed: Tensor, context: AuditContext, *, deep: bool) -> Tensor:
    """A frozen half's vectors are judged as they are, because no label has touched them."""
    if smashed.ndim == 2 and not deep:
        return narrowed(smashed, context.seed)
    views = [narrowed(trunk_features(context.server_half, smashed), context.seed)]
    if smashed[0].numel() <= MAX_WIDTH:
        views.append(raw_view(smashed, context.seed))
    return torch.cat([functional.normalize(view) for view in views], 1)
