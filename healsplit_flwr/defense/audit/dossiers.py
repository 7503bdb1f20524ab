"""From the clients' holdings to dossiers, a bounded number of samples at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from healsplit_flwr.defense.audit.auditor import Auditor, Dossier
from healsplit_flwr.defense.detection.features import MAX_WIDTH, narrowed, raw_view, trunk_features
from healsplit_flwr.defense.healers.relabel import LabelErrors

MOST_VALUES = 2**26
"""Of the samples that are judged together, counting each one's features and classes."""
_BLOCK = 2048


@dataclass(frozen=True)
class Setting:
    """What an audit needs of its run."""

    server_half: nn.Module
    classes: int
    label_errors: LabelErrors
    seed: int


def judged(
    dossiers: Mapping[str, Dossier],
    ask: Callable[[Auditor], dict[str, Tensor]],
    setting: Setting,
    *,
    deep: bool,
) -> dict[str, Tensor]:
    """Ask about every sample. The dossiers' features are still smashed data, which may lie on disk.

    If there are too many, the large clients' samples take turns beside all of the small clients'.
    """
    width = _embed(next(iter(dossiers.values())).features[:1], setting, deep=deep).shape[1]
    room, sizes = MOST_VALUES // (width + 8 * setting.classes), [len(d.labels) for d in dossiers.values()]
    quota = max(sizes) if sum(sizes) <= room else max(1, room // len(sizes))
    turns = {name: -(-len(dossier.labels) // quota) for name, dossier in dossiers.items()}
    results: dict[str, Tensor] = {}
    for turn in range(max(turns.values())):
        rows = {name: slice(turn % count, None, count) for name, count in turns.items()}
        parts = {name: _part(dossier, rows[name], setting, deep=deep) for name, dossier in dossiers.items()}
        for name, values in ask(Auditor(parts, setting.classes, seed=setting.seed)).items():
            if name not in results:
                results[name] = values.new_empty(len(dossiers[name].labels), values.shape[1])
            if turn < turns[name]:
                results[name][rows[name]] = values
    return results


def _part(dossier: Dossier, rows: slice, setting: Setting, *, deep: bool) -> Dossier:
    taken = {name: value[rows] for name, value in vars(dossier).items() if isinstance(value, Tensor)}
    features = torch.cat([_embed(block, setting, deep=deep) for block in taken["features"].split(_BLOCK)])
    return replace(dossier, **taken | {"features": features})


def _embed(smashed: Tensor, setting: Setting, *, deep: bool) -> Tensor:
    """A frozen half's vectors are judged as they are, because no label has touched them."""
    if smashed.ndim == 2 and not deep:
        return narrowed(smashed, setting.seed)
    views = [narrowed(trunk_features(setting.server_half, smashed), setting.seed)]
    if smashed[0].numel() <= MAX_WIDTH:
        views.append(raw_view(smashed, setting.seed))
    return torch.cat([functional.normalize(view) for view in views], 1)
