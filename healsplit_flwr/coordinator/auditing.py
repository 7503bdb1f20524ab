"""The audit at a run's end. In a deployment the coordinator learns only counts."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid

from healsplit_flwr.auditing.files import write_findings
from healsplit_flwr.auditing.site_findings import SiteFindings, score_findings
from healsplit_flwr.coordinator.plan import Plan
from healsplit_flwr.runs.findings import audit_summary, underreporting
from healsplit_flwr.runs.folder import Line, RunFolder
from healsplit_flwr.strategy.healsplit import HealSplit
from healsplit_flwr.support.issues import ISSUES
from healsplit_flwr.transport import messages
from healsplit_flwr.transport.findings import from_message
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Weights

log = logging.getLogger("flwr")


def audit_run(
    plan: Plan,
    folder: RunFolder,
    strategy: HealSplit,
    grid: Grid,
    deliver: Callable[[Iterable[Message]], list[Message]],
    weights: Weights,
    *,
    withhold_labels: bool,
) -> Line:
    """Return the summary's part. A client that fails goes without findings, and is named."""
    _, missing = strategy.close_queries(deliver(strategy.ask(messages.AUDIT, weights, grid)))
    audited = [name for name in strategy.federation.roster.names if name not in missing]
    report = strategy.federation.control.audit(audited, withhold_labels=withhold_labels)
    sites, names = report.sites, [plan.task.classes[label] for label in report.synonyms]
    summary = audit_summary(
        {name: (own.samples, own.issues) for name, own in sites.items()},
        {name: own.wrong_labels for name, own in sites.items() if own.wrong_labels},
        [names[place : place + 2] for place in range(0, len(names), 2)],
    )
    summary |= underreporting(report.shortfalls, plan.task.classes)
    summary |= {"withheld": plan.settings.findings == "withhold", "files": {}, "scores": None}
    summary |= {"labels": "withheld"} if withhold_labels else {}
    if sites and not summary["withheld"]:
        replies, failed = strategy.close_queries(
            deliver(strategy.ask(messages.FETCH, weights, grid, among=sites))
        )
        missing |= {name: cause for name, cause in failed.items() if name in sites}
        if plan.population:
            summary |= _written(plan, folder, [_sheet(plan, name, reply) for name, reply in replies.items()])
    for name, cause in missing.items():
        log.warning("%s gets no findings: %s", name, cause)
    return summary | {"missing": missing}


def audit_at_sites(
    plan: Plan,
    folder: RunFolder,
    replies: Mapping[str, Message],
    missing: Mapping[str, str],
    rates: Mapping[str, Sequence[float]],
) -> Line:
    """Under `release = "sums"`, where real sites tell nothing of their findings. `rates` come from sums."""
    rest = {"withheld": False, "files": {}, "scores": None, "missing": dict(missing)}
    if not plan.population:
        return audit_summary({}, rates, []) | rest | {"kept_by": sorted(replies)}
    sheets = [_sheet(plan, name, reply) for name, reply in replies.items()]
    counts = {
        s.site: (len(s.samples), s.findings.issues.bincount(minlength=len(ISSUES)).tolist()) for s in sheets
    }
    own: dict[str, Any] = {n: r.content.config_records[messages.FINDINGS]["rate"] for n, r in replies.items()}
    summary = audit_summary(counts, {name: rate for name, rate in own.items() if rate}, [])
    return summary | rest | _written(plan, folder, sheets)


def _written(plan: Plan, folder: RunFolder, sheets: Sequence[SiteFindings]) -> Line:
    is_known = plan.knows_poison or (plan.dataset and plan.dataset.true_labels is not None)
    scores = score_findings(sheets) if is_known else None
    return {"files": write_findings(sheets, folder.path), "scores": scores}


def _sheet(plan: Plan, name: str, reply: Message) -> SiteFindings:
    assert plan.population and plan.dataset
    record: Any = reply.content.config_records[messages.FINDINGS]
    findings, labels = from_message(pb.Findings.FromString(record["message"]))
    samples = plan.dataset.subset([*plan.population.holdings[name], *record["held-out"]])
    return SiteFindings(name, samples, labels.numpy(), findings, len(record["held-out"]))
