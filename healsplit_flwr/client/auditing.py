"""A client's part in the audit. It alone knows which file a row is."""

from dataclasses import dataclass
from pathlib import Path

import torch
from flwr.app import ConfigRecord, RecordDict
from torch import Tensor, nn

from healsplit_flwr.client.setup import Client, discreet, prepare
from healsplit_flwr.data import Subset
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.reporting.findings import FINDINGS
from healsplit_flwr.split.passing import Passed, pass_all
from healsplit_flwr.support.compute import find_device, place
from healsplit_flwr.support.seeds import derive_seed, seeded
from healsplit_flwr.transport import messages
from healsplit_flwr.transport.findings import from_message
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Keyed, Samples

_BATCH = 64


def hand_in(content: RecordDict, site_file: str | None) -> RecordDict:
    """Deposit every training sample, as the run's last client half gives it."""
    client = prepare(content, site_file)
    assert isinstance(client.share.train, Subset)
    samples = client.frozen_samples(drawn=False)[0] if client.frozen else _passed(client)
    client.deposit(samples, sketches=client.share.train.sketches())
    return RecordDict()


def fetch(content: RecordDict, site_file: str | None) -> RecordDict:
    """A site writes its findings on its own disk. A simulation's ServerApp holds all the data anyway."""
    client = prepare(content, site_file)
    with client.call() as ask:
        message = ask(pb.Batch()).findings
    if not client.site:
        return RecordDict({messages.FINDINGS: ConfigRecord({"message": message.SerializeToString()})})
    # Their libraries take seconds to import, which a site would pay in every round.
    from healsplit_flwr.findings.files import write_sheet
    from healsplit_flwr.findings.sheet import Sheet

    (findings, labels), samples = from_message(message), client.share.train
    assert isinstance(samples, Subset)
    with discreet(client.site):
        if len(labels) != len(samples):
            raise HealSplitError("This site's data has changed since it was audited.")
        sheet = Sheet(client.order.client, samples, labels.numpy(), findings)
        write_sheet(sheet, Path(str(site_file)).parent / FINDINGS)
    return RecordDict()


def _passed(client: Client) -> Keyed:
    order, data = client.order, client.share.train
    seed = derive_seed(order.settings.seed, order.round, order.client, "audit")
    parts = [client.keys(rows) for rows in torch.arange(len(data)).split(_BATCH)]
    campaign, keys = client.campaign(seed), torch.cat([part for part in parts if part is not None])
    half = place(client.halves.client.eval(), find_device(client.training.device))
    if campaign:
        with seeded(seed):
            return Passed(
                pass_all(half, data, campaign, client.training.batch_size, drawn=False).record, keys
            )
    assert isinstance(data, Subset)
    return _Lazy(half, data, keys, torch.from_numpy(data.labels))


@dataclass(frozen=True)
class _Lazy:
    half: nn.Module
    data: Samples
    keys: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.keys)

    @torch.no_grad()
    def batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        with seeded("audit", int(rows[0])):  # A user's half may draw random numbers even in eval mode.
            parts = rows.tensor_split(-(-len(rows) // _BATCH))
            return torch.cat([self.half(self.data.batch(part)[0]) for part in parts]), self.labels[rows]
