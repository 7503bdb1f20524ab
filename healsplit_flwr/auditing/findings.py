"""From all of the sites' samples to what is probably wrong with each."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from healsplit_flwr.auditing.duplicates import duplicate_scores
from healsplit_flwr.auditing.outliers import outlier_scores
from healsplit_flwr.defense.labels.auditor import Auditor
from healsplit_flwr.defense.labels.audits import Audits
from healsplit_flwr.defense.labels.batching import AuditContext, judged
from healsplit_flwr.types import ISSUES, Deposit, Findings

_MOSTLY = 0.6


def find_issues(
    audits: Audits,
    deposits: Mapping[str, Deposit],
    sketches: Mapping[str, Tensor],
    context: AuditContext,
    *,
    frozen: bool,
) -> dict[str, Findings]:
    teachers = audits.cleanest(deposits.keys() - audits.distrusted) or deposits.keys()
    sites = audits.site_samples(deposits, teachers, context)
    words = torch.cat([sketches[name][:, :-1] for name in sites])
    copies = duplicate_scores(words, seed=context.seed).split([len(sketches[name]) for name in sites])
    for name, scores in zip(list(sites), copies, strict=True):
        # A heap of copies would pass for what is usual.
        own = _first_of_each(sketches[name]) | (scores <= 0.5)
        sites[name] = replace(sites[name], teaches=own & sites[name].teaches)
    opinions, found = judged(sites, _opinions, context, deep=not frozen), {}
    for (name, site), duplicate in zip(sites.items(), copies, strict=True):
        wrong, suggested, strange = opinions[name].T
        corrupt = site.corrupt.maximum(strange * (sketches[name][:, -1] != 0))
        if (strange > 0.5).float().mean() > _MOSTLY:  # The site is unusual, which must not hide its labels.
            strange = strange * (wrong <= 0.5)
        kinds = {"corrupt": corrupt, "outlier": strange, "label": wrong, "duplicate": duplicate}
        table = torch.stack([kinds[issue] for issue in ISSUES], 1).clamp(0, 1)
        rows = (table > 0.5).any(1).nonzero()[:, 0]
        issues = (table[rows] > 0.5).int().argmax(1)
        found[name] = Findings(rows, issues, suggested[rows].long(), table[rows, issues])
    return found


def _opinions(auditor: Auditor) -> dict[str, Tensor]:
    """(samples, 3): the chance of a wrong label, the likeliest other class, and the outlier's score."""
    found, labels = auditor.by_everybody(), auditor.labels[:, None]
    wrong, suggested = 1 - found.gather(1, labels)[:, 0], found.scatter(1, labels, -1).argmax(1)
    strange = outlier_scores(auditor.raw, auditor.start, auditor.teaching, seed=auditor.seed)
    return auditor.by_site(torch.stack([wrong, suggested, strange], 1))


def _first_of_each(sketches: Tensor) -> Tensor:
    first = np.unique(sketches.numpy(), axis=0, return_index=True)[1]
    return torch.zeros(len(sketches), dtype=torch.bool).index_fill_(0, torch.from_numpy(first), True)
