"""An audit of data that is all on this machine. It trains nothing, and starts no server."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from healsplit_flwr.config import Settings
from healsplit_flwr.data import Dataset
from healsplit_flwr.defense.audit.audits import Audits
from healsplit_flwr.defense.audit.dossiers import Setting
from healsplit_flwr.defense.healers.relabel import LabelErrors
from healsplit_flwr.findings.sheet import Sheet
from healsplit_flwr.models.frozen import Frozen
from healsplit_flwr.support.compute import find_device
from healsplit_flwr.types import Holding, Record

ALL = "all"
"""The site of samples that have none."""


def audit_dataset(
    dataset: Dataset, half: Frozen | None, settings: Settings, *, progress: bool
) -> Iterator[Sheet]:
    """Every sample is judged, whatever its split. Without an encoder, its own values are its features."""
    everything = dataset.subset(np.arange(len(dataset.labels)))
    encoded = half.encode(everything, find_device(settings.device), progress=progress) if half else everything
    sites = np.where(dataset.sites == "", ALL, dataset.sites)
    shares = {name: dataset.subset(np.flatnonzero(sites == name)) for name in np.unique(sites).tolist()}
    holdings = {}
    for name, share in shares.items():
        rows = torch.from_numpy(share.indices)
        holdings[name] = Holding(Record(*encoded.batch(rows)), rows, b"")
    sketches = {name: share.sketches() for name, share in shares.items()}
    setting = Setting(nn.Identity(), len(dataset.task.classes), LabelErrors(), settings.seed)
    for name, found in Audits().findings(holdings, sketches, setting, frozen=True).items():
        yield Sheet(name, shares[name], shares[name].labels, found)
