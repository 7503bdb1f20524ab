"""From all of the sites' samples to what is probably wrong with each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from healsplit_flwr.auditing.duplicates import duplicate_scores
from healsplit_flwr.auditing.outliers import outlier_scores
from healsplit_flwr.auditing.underreporting import Shortfall, find_shortfalls
from healsplit_flwr.defense.labels.held_out import HeldOut
from healsplit_flwr.defense.labels.memory import LabelMemory
from healsplit_flwr.defense.labels.opinions import form_opinions
from healsplit_flwr.support.issues import ISSUES
from healsplit_flwr.types import ErrorRate, Findings, Record

_MOSTLY = 0.6


@dataclass(frozen=True)
class Audit:
    findings: dict[str, Findings]
    rates: dict[str, ErrorRate]
    """Empty where labels cannot be judged."""
    synonyms: list[tuple[int, int]]
    shortfalls: list[Shortfall]


def find_issues(
    records: Mapping[str, Record],
    sketches: Mapping[str, Tensor],
    memory: LabelMemory,
    server_half: nn.Module,
    classes: int,
    *,
    deep: bool,
    labels: bool = True,
    seed: int,
    own_copies: Mapping[str, Tensor] | None = None,
    held_out: Mapping[str, HeldOut] | None = None,
) -> Audit:
    """With `deep`, the server half's features count too. Without `labels`, no label is reported.

    `own_copies` are the scores that sites gave their own samples, if their sketches say too little.
    `held_out` samples teach nothing. They follow a site's others in those scores, its sketches and findings.
    """
    sites = memory.site_samples(dict(sorted(records.items())), held_out, seed=seed)
    words = torch.cat([sketches[name][:, :-1] for name in sites])
    copies = duplicate_scores(words, seed=seed).split([len(sketches[name]) for name in sites])
    if own_copies:
        copies = tuple(own_copies[name].maximum(scores) for name, scores in zip(sites, copies, strict=True))
    anybody, usable = any(site.teaches_first for site in sites.values()), {}
    for (name, site), scores in zip(list(sites.items()), copies, strict=True):
        rows = slice(len(site.record))  # A heap of copies among them would pass for usual.
        own = _first_of_each(sketches[name][rows]) | (scores[rows] <= 0.5)
        usable[name] = own & site.sound
        sites[name] = (
            replace(site, teaches=own & site.teaches)
            if anybody
            else replace(site, teaches=own, teaches_first=True)
        )
    outliers = partial(outlier_scores, seed=seed)
    opinions, found = form_opinions(sites, server_half, classes, deep=deep, seed=seed, extra=outliers), {}
    for (name, site), duplicate in zip(sites.items(), copies, strict=True):
        kept, suggested, _, strange = opinions.by_site[name].T
        sound = torch.cat([part.sound for part in (site, site.held_out) if part])
        wrong, corrupt = (
            (1 - kept) * labels,
            (0.99 * ~sound).maximum(strange * (sketches[name][:, -1] != 0)),
        )
        # That a whole site is unusual must not hide its labels.
        if (strange[: len(site.record)] > 0.5).float().mean() > _MOSTLY:
            strange = strange * (wrong <= 0.5)
        kinds = {"corrupt": corrupt, "outlier": strange, "label": wrong, "duplicate": duplicate}
        found[name] = _named(kinds, suggested)
    model = opinions.estimate.model
    rates = dict(zip(sites, model.rates, strict=True)) if labels and model and model.judgeable else {}
    sent = {name: site.record for name, site in sites.items()}
    shortfalls = find_shortfalls(sent, usable, server_half, classes, deep=deep, seed=seed) if labels else []
    merged = {label for pair in opinions.estimate.synonyms for label in pair}  # Those are told of anyway.
    return Audit(found, rates, opinions.estimate.synonyms, [s for s in shortfalls if s.label not in merged])


def own_findings(posterior: Tensor, labels: Tensor, sketches: Tensor) -> Findings:
    """What a site can find on its own: wrong labels, by their `posterior`, and its own copies."""
    none = torch.zeros(len(labels))
    copies = duplicate_scores(sketches[:, :-1], seed=0)
    wrong = 1 - posterior.float().gather(1, labels[:, None])[:, 0]
    others = posterior.scatter(1, labels[:, None], -1).argmax(1)
    return _named(dict.fromkeys(ISSUES, none) | {"label": wrong, "duplicate": copies}, others)


def _named(scores: Mapping[str, Tensor], suggested: Tensor) -> Findings:
    table = torch.stack([scores[issue] for issue in ISSUES], 1).clamp(0, 1)
    rows = (table > 0.5).any(1).nonzero()[:, 0]
    issues = (table[rows] > 0.5).int().argmax(1)
    return Findings(rows, issues, suggested[rows].long(), table[rows, issues])


def _first_of_each(sketches: Tensor) -> Tensor:
    first = np.unique(sketches.numpy(), axis=0, return_index=True)[1]
    return torch.zeros(len(sketches), dtype=torch.bool).index_fill_(0, torch.from_numpy(first), True)
