"""An audit of data that is all on this machine. It trains nothing, and starts no server."""

import numpy as np
import torch
from torch import nn

from healsplit_flwr.auditing.findings import Audit, find_issues
from healsplit_flwr.auditing.site_findings import SiteFindings
from healsplit_flwr.config import Settings
from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.defense.labels.memory import LabelMemory
from healsplit_flwr.models.frozen import Frozen
from healsplit_flwr.support.compute import find_device
from healsplit_flwr.types import Record

ALL = "all"
"""The site of samples that have none."""


def audit_dataset(
    dataset: Dataset, half: Frozen | None, settings: Settings, *, progress: bool
) -> tuple[list[SiteFindings], Audit]:
    """Every sample is judged, whatever its split. Without an encoder, its own values are its features."""
    everything = dataset.whole()
    encoded = half.encode(everything, find_device(settings.device), progress=progress) if half else everything
    rows = dataset.in_use
    sites = np.where(dataset.sites == "", ALL, dataset.sites)[rows]
    shares = {name: dataset.subset(rows[sites == name]) for name in np.unique(sites).tolist()}
    records = {name: Record(*encoded.batch(torch.from_numpy(own.indices))) for name, own in shares.items()}
    sketches, classes = {name: own.sketches() for name, own in shares.items()}, len(dataset.task.classes)
    audit = find_issues(
        records, sketches, LabelMemory(), nn.Identity(), classes, deep=False, seed=settings.seed
    )
    return [SiteFindings(n, own, own.labels, audit.findings[n]) for n, own in shares.items()], audit
