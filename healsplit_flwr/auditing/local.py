"""An audit of data that is all on this machine. It trains nothing, and starts no server."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from healsplit_flwr.auditing.findings import find_issues
from healsplit_flwr.auditing.site_findings import SiteFindings
from healsplit_flwr.config import Settings
from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.defense.labels.audits import Audits
from healsplit_flwr.defense.labels.batching import AuditContext
from healsplit_flwr.defense.labels.relabel import LabelErrors
from healsplit_flwr.models.frozen import Frozen
from healsplit_flwr.support.compute import find_device
from healsplit_flwr.types import Deposit, Record

ALL = "all"
"""The site of samples that have none."""


def audit_dataset(
    dataset: Dataset, half: Frozen | None, settings: Settings, *, progress: bool
) -> Iterator[SiteFindings]:
    """Every sample is judged, whatever its split. Without an encoder, its own values are its features."""
    everything = dataset.subset(np.arange(len(dataset.labels)))
    encoded = half.encode(everything, find_device(settings.device), progress=progress) if half else everything
    sites = np.where(dataset.sites == "", ALL, dataset.sites)
    shares = {name: dataset.subset(np.flatnonzero(sites == name)) for name in np.unique(sites).tolist()}
    deposits = {}
    for name, share in shares.items():
        rows = torch.from_numpy(share.indices)
        deposits[name] = Deposit(Record(*encoded.batch(rows)), rows, b"")
    sketches = {name: share.sketches() for name, share in shares.items()}
    context = AuditContext(nn.Identity(), len(dataset.task.classes), LabelErrors(), settings.seed)
    for name, found in find_issues(Audits(), deposits, sketches, context, frozen=True).items():
        yield SiteFindings(name, shares[name], shares[name].labels, found)
