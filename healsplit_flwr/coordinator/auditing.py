"""The audit at a run's end. In a deployment the coordinator learns only counts."""

import logging
from collections.abc import Callable, Iterable

from flwr.app import Message
from flwr.serverapp import Grid

from healsplit_flwr.coordinator.plan import Plan
from healsplit_flwr.findings.files import write_sheets
from healsplit_flwr.findings.sheet import Sheet
from healsplit_flwr.reporting.findings import label_scores, site_counts
from healsplit_flwr.reporting.folder import Line, RunFolder
from healsplit_flwr.strategy.healsplit import HealSplit
from healsplit_flwr.transport import messages
from healsplit_flwr.transport.findings import from_message
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import ISSUES, Weights

log = logging.getLogger("flwr")


def audit_run(
    plan: Plan,
    folder: RunFolder,
    strategy: HealSplit,
    grid: Grid,
    deliver: Callable[[Iterable[Message]], list[Message]],
    weights: Weights,
) -> Line:
    """Return the summary's part. A client that fails goes without findings, and is named."""
    _, missing = strategy.close_queries(deliver(strategy.ask(messages.AUDIT, weights, grid)))
    audited = [name for name in strategy.federation.roster.names if name not in missing]
    report = strategy.federation.control.audit(audited)
    sites = {
        name: site_counts(counts.samples, dict(zip(ISSUES, counts.issues, strict=True)))
        for name, counts in sorted(report.sites.items())
    }
    summary: Line = {
        "sites": sites,
        "withheld": plan.settings.findings == "withhold",
        "files": {},
        "scores": None,
    }
    if sites and not summary["withheld"]:
        replies, failed = strategy.close_queries(
            deliver(strategy.ask(messages.FETCH, weights, grid, among=sites))
        )
        missing |= {name: cause for name, cause in failed.items() if name in sites}
        if plan.cast:
            sheets = [_sheet(plan, name, reply) for name, reply in replies.items()]
            summary["files"] = write_sheets(sheets, folder.path)
            if plan.knows_poison or (plan.dataset and plan.dataset.true_labels is not None):
                summary["scores"] = label_scores(sheet.tally() for sheet in sheets)
    for name, cause in missing.items():
        log.warning("%s gets no findings: %s", name, cause)
    return summary | {"missing": missing}


def _sheet(plan: Plan, name: str, reply: Message) -> Sheet:
    assert plan.cast and plan.dataset
    message = reply.content.config_records[messages.FINDINGS]["message"]
    assert isinstance(message, bytes)
    findings, labels = from_message(pb.Findings.FromString(message))
    return Sheet(name, plan.dataset.subset(plan.cast.holdings[name]), labels.numpy(), findings)
