"""A client's part in the audit. It alone knows which file a row is."""

from collections.abc import Sequence

from flwr.app import ConfigRecord, RecordDict

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.runs.findings import FINDINGS
from healsplit_flwr.site.client import Client, errors_kept_local, prepare
from healsplit_flwr.site.gate import Gate
from healsplit_flwr.site.modes import SENDERS
from healsplit_flwr.transport import messages
from healsplit_flwr.transport.findings import from_message
from healsplit_flwr.transport.v1 import main_server_pb2 as pb


def upload(content: RecordDict, gate: Gate) -> RecordDict:
    """Deposit every sample, as the run's last client half gives it."""
    client = prepare(content, gate)
    sender, sketches = SENDERS[client.order.mode], client.data.everything.sketches()
    client.deposit(sender.all_samples(client), held_out=sender.held_out(client), sketches=sketches)
    return RecordDict()


def fetch(content: RecordDict, gate: Gate) -> RecordDict:
    """A site writes its findings on its own disk. A simulation's ServerApp holds all the data anyway."""
    client = prepare(content, gate)
    with client.call() as ask:
        message = ask(pb.Batch()).findings
    if not gate.file:
        return simulated_reply(client, message)
    # Their libraries take seconds to import, which a site would pay in every round.
    from healsplit_flwr.auditing.files import write_site_findings
    from healsplit_flwr.auditing.site_findings import SiteFindings

    (findings, labels), samples = from_message(message), client.data.everything
    with errors_kept_local(client.site):
        honest = client.role.attack.attack == "none"
        if len(labels) != len(samples) or (honest and labels.tolist() != samples.labels.tolist()):
            raise HealSplitError("This site's data has changed since it was audited.")
        sheet = SiteFindings(
            client.order.client, samples, labels.numpy(), findings, len(client.data.held_out)
        )
        write_site_findings(sheet, gate.file.parent / FINDINGS)
    return RecordDict()


def simulated_reply(client: Client, findings: pb.Findings, rate: Sequence[float] = ()) -> RecordDict:
    held_out = client.data.everything.indices[len(client.data.train) :].tolist()
    found = {"message": findings.SerializeToString(), "held-out": held_out, "rate": [*map(float, rate)]}
    return RecordDict({messages.FINDINGS: ConfigRecord(found)})
