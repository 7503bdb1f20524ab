"""The loop over rounds. A round counts once its checkpoint is on disk."""

import logging
import math
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from flwr.app import ConfigRecord, Message
from flwr.serverapp import Grid

from healsplit_flwr.aggregation.weights import find_defect
from healsplit_flwr.config import FederationSettings
from healsplit_flwr.coordinator.measuring import Measured, measure, pool_counts
from healsplit_flwr.coordinator.plan import Plan
from healsplit_flwr.coordinator.publishing import Publisher
from healsplit_flwr.coordinator.resuming import check_data
from healsplit_flwr.coordinator.windows import window_for
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.report.cautions import is_overrun
from healsplit_flwr.runs import scores
from healsplit_flwr.runs.checkpoints import Checkpoints
from healsplit_flwr.runs.findings import audit_summary
from healsplit_flwr.runs.folder import BEST, LEDGER, METRICS, SNAPSHOT, VERDICTS, Line, RunFolder
from healsplit_flwr.strategy import Federation
from healsplit_flwr.strategy.federation import MissedQuorum, Roster
from healsplit_flwr.strategy.healsplit import HealSplit
from healsplit_flwr.support.plugins import is_reference
from healsplit_flwr.transport import messages
from healsplit_flwr.transport.channel import MainServerError
from healsplit_flwr.transport.control import Control
from healsplit_flwr.transport.messages import to_record, to_weights
from healsplit_flwr.types import Task, Weights

ATTEMPTS = 3
log = logging.getLogger("flwr")


class Clients(Protocol):
    """A simulation or a deployment."""

    truth: scores.Truth | None
    """Of the latest round, where it is known."""
    patience: float
    """How long a main server that went away may take to come back."""

    @property
    def roster(self) -> Roster: ...

    def effort(self) -> dict[str, float]:
        """Metrics of the work in the latest round, where the clients' word can be taken."""
        ...

    def round_trips(self, grid: Grid, task: Task) -> dict[str, float]:
        """Milliseconds to the main server and back, for the clients of which that is known."""
        ...

    def deliver(self, grid: Grid, orders: list[Message], weights: Weights) -> list[Message]: ...


class Runner:
    def __init__(self, plan: Plan, folder: RunFolder, grid: Grid, control: Control, clients: Clients) -> None:
        self._plan, self._settings, self._folder = plan, plan.settings, folder
        self._grid, self._clients = grid, clients
        self._federation = Federation(
            plan.settings.only(FederationSettings), plan.task, plan.halves, control, clients.roster, plan.root
        )
        self._checkpoints = Checkpoints(folder.path)
        self._state = self._recover()
        self._run, self._changed_here, self._changed_sites = messages.Run(id=folder.id), False, set[str]()
        self._follow_data()

    def run(self) -> Line:
        """Play the rounds that are left, and write the model and the summary."""
        log.info("%s", self._plan.headline)
        self._plan.encode()
        self._restore()
        self._federation.windows.update(self._windows())
        try:
            with closing(Publisher(self._plan, self._folder)) as publisher:
                self._play_on(publisher)
            logs = self._folder.lines(METRICS), self._folder.lines(VERDICTS)
            summary = scores.summarize(
                *logs, inspects_samples=self._strategy.repairs, by_loss=self._folder.ranks_by_loss
            )
            findings = self._audit(withhold_labels=is_overrun(summary))
        finally:
            with suppress(MainServerError):  # One that is gone keeps nothing.
                self._federation.control.end_run()
        self._folder.write_json(SNAPSHOT, {"classes": self._plan.task.classes, **self._state["snapshot"]})
        if not (self._folder.path / BEST).exists():  # A best round is named only if its model is there.
            summary.pop("best", None)
        summary |= self._remarks() | {"learned_from": sorted(publisher.learned_from)}
        if findings:
            summary["findings"] = findings
        self._folder.write_json("summary.json", summary)
        return summary

    def _windows(self) -> dict[str, int]:
        """Chosen once, so that a resumed run goes on as it began, whatever has become of the links."""
        if self._state["round"]:
            return dict(self._state["windows"])
        settings, halves, trips = self._settings, self._plan.halves, {}
        if self._plan.mode.trains_client and not settings.window:
            trips = self._clients.round_trips(self._grid, self._plan.task)
        chosen = {
            name: window_for(trips.get(name, 0), settings, halves) for name in self._clients.roster.names
        }
        if windows := {name: window for name, window in chosen.items() if window > 1}:
            log.info("%d clients keep up to %d batches in flight.", len(windows), max(windows.values()))
        return windows

    def _play_on(self, publisher: Publisher) -> None:
        if self._state["round"]:
            publisher.publish(self._state, self._federation.load(self._state["weights"]))
        for server_round in range(self._state["round"] + 1, self._settings.rounds + 1):
            state = self._commit(server_round)
            publisher.publish(state, self._federation.load(state["weights"]))
            log.info("Round %d: accuracy %s", server_round, state["logs"][METRICS][0].get("accuracy"))

    def _commit(self, server_round: int) -> dict[str, Any]:
        self._state = state = self._persist(f"Round {server_round}", partial(self._play, server_round))
        self._checkpoints.save(server_round, state)
        for name in (VERDICTS, METRICS):
            self._folder.append(name, state["logs"][name])
        return state

    def _is_scored(self, server_round: int) -> bool:
        return server_round % self._settings.evaluation_interval == 0 or server_round == self._settings.rounds

    def _remarks(self) -> Line:
        """What the summary says of the sites."""
        remarks: Line = {"windows": self._federation.windows} if self._federation.windows else {}
        if self._changed_here or self._changed_sites:
            remarks["changed_data"] = {"here": self._changed_here, "sites": sorted(self._changed_sites)}
        return remarks

    def _audit(self, *, withhold_labels: bool) -> Line | None:
        if self._settings.findings == "off" or not isinstance(self._strategy, HealSplit):
            return None
        from healsplit_flwr.coordinator.auditing import audit_run  # It would delay the first round.

        weights = self._state["weights"]

        def attempt() -> Line:
            assert isinstance(self._strategy, HealSplit)
            deliver = partial(self._deliver, weights=weights)
            return audit_run(
                self._plan,
                self._folder,
                self._strategy,
                self._grid,
                deliver,
                weights,
                withhold_labels=withhold_labels,
            )

        try:
            return self._persist("The audit", attempt)
        except MainServerError as error:  # The model is trained, and worth having without findings.
            missing = dict.fromkeys(self._clients.roster.names, str(error))
            return {
                **audit_summary({}, {}, []),
                "withheld": False,
                "files": {},
                "scores": None,
                "missing": missing,
            }

    def _recover(self) -> dict[str, Any]:
        """Read the last checkpoint, and bring the logs into line with it."""
        initial = self._federation.weights()
        state, warnings = self._checkpoints.latest()
        state = state or {"round": 0, "weights": initial, "logs": {METRICS: [], VERDICTS: []}}
        for warning in [*self._plan.warnings, *warnings]:
            log.warning("%s", warning)
        if defect := find_defect(state["weights"], initial):
            raise HealSplitError(f"The checkpoint no longer fits the model and data of this run: {defect}.")
        if state["round"] and state["frozen"] != self._plan.mode.digest:
            raise HealSplitError("The frozen half has other weights than when this run began. Restore them.")
        for name, lines in state["logs"].items():
            self._folder.rewind(name, state["round"], lines)
        return state

    def _follow_data(self) -> None:
        """Record this reading of the data, and stop scoring on what the model may have trained on."""
        plan, dataset = self._plan, self._plan.dataset
        ledger, warnings = check_data(plan, self._folder, self._state)
        for warning in warnings:
            log.warning("%s", warning)
        if not ledger or not dataset:
            return
        ledger.write(self._folder.path / LEDGER)
        unscored, self._changed_here = ledger.unscored(dataset), ledger.changed
        self._plan = replace(plan, dataset=dataset.without(unscored))
        if plan.population:
            # The last digits of what a function computes may differ from one process to another.
            digest = "" if is_reference(plan.settings.dataset) else dataset.digest
            self._run = messages.Run(digest=digest, unscored=tuple(unscored.tolist()))

    def _restore(self) -> None:
        """Put both servers at the last committed round. The main server stores nothing of its own."""
        wait = max(self._clients.patience, 10)
        self._federation.control.start_run(self._settings.for_main_server(), self._plan.task, wait=wait)
        self._strategy = self._plan.new_strategy(self._federation)
        if "strategy" in self._state:
            self._strategy.load_state_dict(self._state["strategy"])

    def _persist(self, step: str, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        for attempt in range(1, ATTEMPTS):
            try:
                return work()
            except (MissedQuorum, MainServerError) as error:
                log.warning("%s, attempt %d of %d: %s", step, attempt, ATTEMPTS, error)
                self._restore()
        try:
            return work()
        except MissedQuorum as error:
            raise HealSplitError(f"{step} missed its quorum {ATTEMPTS} times. {error}") from error

    def _play(self, server_round: int) -> dict[str, Any]:
        strategy, weights, started = self._strategy, self._state["weights"], time.perf_counter()
        orders = strategy.configure_train(server_round, to_record(weights), ConfigRecord(), self._grid)
        replies = self._deliver(orders, weights)
        metrics: dict[str, Any] = {"round": server_round, "seconds.training": time.perf_counter() - started}
        arrays, _ = strategy.aggregate_train(server_round, replies)
        assert arrays is not None
        weights, report = to_weights(arrays), strategy.report
        applied = not self._settings.defense.observe_only
        verdicts = scores.verdict_lines(
            server_round, report.verdicts, report.samples, self._clients.truth, applied=applied
        )
        state = {"round": server_round, "weights": weights, "strategy": strategy.state_dict()}
        state |= {
            "snapshot": report.snapshot,
            "frozen": self._plan.mode.digest,
            "windows": self._federation.windows,
        }

        metrics |= self._clients.effort()
        evaluating = time.perf_counter()
        if self._is_scored(server_round):
            measured = self._evaluate(server_round, weights)
            metrics, state["scores"] = metrics | measured.metrics, measured.details
        metrics |= {key: value if math.isfinite(value) else None for key, value in report.metrics.items()}
        if report.by_class:
            truth, classes = self._clients.truth, len(self._plan.task.classes)
            known = {} if truth is None else scores.poison_by_class(report.verdicts, truth, classes)
            metrics["by_class"] = report.by_class | known
        if report.camps:
            metrics["camps"] = report.camps
        metrics["suspected"] = [line["client"] for line in verdicts if line["outcome"] != "kept"]
        ended = time.perf_counter()
        metrics |= {"seconds.evaluation": ended - evaluating, "seconds.total": ended - started}
        return state | {"logs": {METRICS: [scores.nested(metrics)], VERDICTS: verdicts}}

    def _evaluate(self, server_round: int, weights: Weights) -> Measured:
        if self._settings.evaluation == "central":
            return measure(self._plan, self._federation.load(weights))
        strategy = self._strategy
        orders = strategy.configure_evaluate(server_round, to_record(weights), ConfigRecord(), self._grid)
        strategy.aggregate_evaluate(server_round, self._deliver(orders, weights))
        return pool_counts(self._plan, strategy.confusions, strategy.assessment)

    def _deliver(self, orders: Iterable[Message], weights: Weights) -> list[Message]:
        listed = list(orders)
        for message in listed:
            messages.attach(message.content, self._run)
        replies = self._clients.deliver(self._grid, listed, weights) if listed else []
        sent = {message.metadata.message_id: message for message in listed}
        for reply in replies:
            if reply.has_content() and reply.content.pop(messages.CHANGED, None) is not None:
                order = sent.get(reply.metadata.reply_to_message_id)
                self._changed_sites |= {messages.read_order(order.content)[0].client} if order else set()
        return replies
