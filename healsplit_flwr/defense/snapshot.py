"""A picture of one healed round, small enough for a report."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from healsplit_flwr.defense.healing import Healing
from healsplit_flwr.support.seeds import generator, seeded
from healsplit_flwr.types import Record

_BINS = 40
_POINTS = {"clean": 600, "flagged": 250, "substituted": 250}


def snapshot(healing: Healing, records: Mapping[str, Record]) -> dict[str, Any]:
    """Histograms of TAS over [0, 1], and some samples on the clean ones' first two principal axes."""
    if healing.detection is None:
        return {}
    sites = healing.detection.sites
    histograms = {kind: torch.zeros(_BINS) for kind in ("trusted", "suspect")}
    rows: dict[str, list[tuple[Record, Tensor]]] = {kind: [] for kind in _POINTS}
    for name, site in sites.items():
        histograms["suspect" if site.suspect else "trusted"] += site.tas.histc(_BINS, 0, 1)
        if site.suspect:
            rows["flagged"].append((records[name], site.rows[site.flagged]))
        else:
            rows["clean"].append((records[name], site.rows[~site.flagged]))
    for name, count in healing.substitutes.items():
        if record := healing.records.get(name):  # Its substitutes come last.
            rows["substituted"].append((record, torch.arange(len(record) - count, len(record))))
    groups = {kind: _draw(parts, _POINTS[kind]) for kind, parts in rows.items() if parts}
    return {
        "threshold": healing.detection.threshold,
        "tas": {kind: counts.long().tolist() for kind, counts in histograms.items()},
        "points": _project(groups),
    }


def _draw(parts: list[tuple[Record, Tensor]], most: int) -> Tensor:
    quota, rng = -(-most // len(parts)), generator("snapshot")
    drawn = [record.smashed[rows[torch.randperm(len(rows), generator=rng)[:quota]]] for record, rows in parts]
    return torch.cat(drawn)[:most].flatten(1)


def _project(groups: dict[str, Tensor]) -> dict[str, list[list[float]]]:
    clean = groups.get("clean")
    if clean is None or min(clean.shape) < 2:
        return {}
    with seeded("snapshot"):
        axes = torch.pca_lowrank(clean, q=min(6, *clean.shape))[2][:, :2]
    return {
        kind: ((values - clean.mean(0)) @ axes).double().round(decimals=3).tolist()
        for kind, values in groups.items()
    }
