"""The strategy under `release = "sums"`. A round is one exchange, and the last one gives the model."""

import logging
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid

from healsplit_flwr.config import FederationSettings
from healsplit_flwr.config.server import MIN_CLIENTS
from healsplit_flwr.data.kinds import noised_layout
from healsplit_flwr.data.registry import find_source
from healsplit_flwr.defense.sums import Forecast, forecast
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models import Halves
from healsplit_flwr.models.hub.files import is_pretrained
from healsplit_flwr.models.hub.halves import FEATURES
from healsplit_flwr.privacy import scores
from healsplit_flwr.privacy.ledger import Terms
from healsplit_flwr.split.modes import Sums
from healsplit_flwr.strategy.base import RoundReport, SplitStrategy
from healsplit_flwr.strategy.federation import Federation, MissedQuorum
from healsplit_flwr.strategy.replies import Finisher
from healsplit_flwr.support.compute import find_device
from healsplit_flwr.support.plugins import is_reference
from healsplit_flwr.transport import messages, sums
from healsplit_flwr.types import Outcome, Task, Verdict, Weights

log = logging.getLogger("flwr")
_UNHEALED = ("linear", "fedavg")


def obstacle(settings: FederationSettings) -> str:
    """Why these settings cannot run on sums, if they cannot. No data is read."""
    kind, defense = find_source(settings.dataset).kind, settings.defense
    whole = is_pretrained(settings.model) and settings.cut in ("", FEATURES) and not settings.unfreeze
    if kind == "table" and settings.model != "linear":
        return f"a table's model must be linear, not {settings.model}"
    if kind not in ("table", "image", "text"):
        return "the data must be images, texts or a table"
    if kind != "table" and not (whole and settings.head == "linear"):
        return (
            f"{settings.model} must be a pretrained encoder, such as facebook/dinov2-small, that stays whole "
            "and frozen under a linear head"
        )
    if settings.strategy not in ("healsplit", *_UNHEALED) or settings.strategy_options:
        return "strategy must be healsplit, or linear for the same without healing, and takes no options"
    for unfit, reason in (
        (settings.start_from, "the head is solved anew, so there is no start-from"),
        (settings.participation < 1, "every site is asked in every round, so participation must be 1"),
        (defense.observe_only or defense.variant != "full", "the defense has no variant and no observe-only"),
        (is_reference(defense.detector) or is_reference(defense.healer), "a plug-in has no samples to see"),
    ):
        if unfit:
            return reason
    return ""


def require_summable(settings: FederationSettings) -> None:
    if settings.sends_sums and (reason := obstacle(settings)):
        raise HealSplitError(f'Under release = "sums", {reason}.')


def training_part(settings: FederationSettings) -> float:
    """Of a run's squared mu, what the layout and the federated scores leave."""
    is_table, is_scored = settings.dataset == "table", settings.evaluation == "federated"
    return 1 - noised_layout.SHARE * is_table - scores.SHARE * is_scored


def noise_forecast(
    settings: FederationSettings, task: Task, halves: Halves, sites: Sequence[Terms]
) -> Forecast:
    mus = [own.mu * math.sqrt(training_part(settings)) for own in sites]
    return forecast([own.size for own in sites], mus, len(task.classes), halves.cut_shape[0])


def too_small(noise: Forecast) -> list[str]:
    advice = "Add data, use fewer and larger sites, merge rare classes, or raise the epsilon."
    return [f"The data is too small for this epsilon. {noise.cost} {advice}"] * noise.too_small


class SumsStrategy(SplitStrategy):
    """`begin` comes first, or else `load_state_dict`."""

    def __init__(self, federation: Federation) -> None:
        super().__init__(federation)
        self.heals = federation.settings.strategy not in _UNHEALED
        self.terms: dict[str, Terms] = {}
        self.progress: dict[str, Any] = {}
        """As `SumsRun.get` gives it."""
        self._verdicts: dict[str, Verdict] = {}
        """The latest on each site."""

    def begin(self, terms: Mapping[str, Terms], state: Any = None) -> None:
        federation, self.terms = self.federation, dict(sorted(terms.items()))
        part, root, mode = training_part(federation.settings), None, self.mode
        if federation.root is not None:
            record = mode.summands(mode.inputs(federation.root, find_device(federation.settings.device)))
            root = record.smashed, record.labels
        mus = {name: own.mu * math.sqrt(part) for name, own in self.terms.items()}
        federation.control.put(
            sums.SUMS, {"mus": mus, "part": part, "heal": self.heals, "root": root, "state": state}
        )
        self.progress = federation.control.get(sums.SUMS)

    @property
    def mode(self) -> Sums:
        return Sums(self.federation.halves)

    def state_dict(self) -> Any:
        return {
            "terms": {name: own.model_dump() for name, own in self.terms.items()},
            "verdicts": {name: vars(verdict) for name, verdict in self._verdicts.items()},
            "combiner": self.progress["state"],
        }

    def load_state_dict(self, state: Any) -> None:
        self._verdicts = {name: Verdict(**fields) for name, fields in state["verdicts"].items()}
        self.begin({name: Terms(**fields) for name, fields in state["terms"].items()}, state["combiner"])

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._start, self._quorum = (
            messages.to_weights(arrays),
            self.federation.quorum(len(self.progress["asked"])),
        )
        return self.ask(sums.EXCHANGE, server_round, self._start, grid, fewest=self._quorum)

    def ask(
        self, kind: str, server_round: int, weights: Weights, grid: Grid, *, fewest: int
    ) -> list[Message]:
        online = self.federation.roster.online(grid, fewest=fewest)
        nodes = {name: online[name] for name in self.progress["asked"] if name in online}
        return self._open(server_round, weights, nodes, kind)

    @property
    def _expected(self) -> Sequence[str]:
        return list(self.progress["asked"])

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        started, federation = time.perf_counter(), self.federation
        finished, failed = self.close_queries(replies)
        for name, cause in failed.items():
            log.warning("Round %d: %s loses the round: %s", server_round, name, cause)
        if len(finished) < self._quorum:
            example = "".join(f" For example {name}: {cause}" for name, cause in list(failed.items())[:1])
            raise MissedQuorum(
                f"{len(finished)} clients sent sums, and the quorum is {self._quorum}.{example}"
            )
        judged = federation.control.heal(list(finished), substitute=False).verdicts
        if all(verdict.outcome == "excluded" for verdict in judged.values()):
            raise MissedQuorum("No client sent sums that can be used.")
        self._verdicts |= {name: Verdict(cast(Outcome, v.outcome), v.reason) for name, v in judged.items()}
        absent = dict.fromkeys(
            federation.roster.names, Verdict("failed", "it was not there when the run began")
        )
        verdicts = absent | self._verdicts | {name: Verdict("failed", why) for name, why in failed.items()}
        self.progress = federation.control.get(sums.SUMS)
        weights = self.combine(server_round, self._start, {})
        sent, seconds = sum(tally.bytes for tally in self._tallies.values()), time.perf_counter() - started
        self.report = RoundReport(verdicts, metrics={"bytes": sent, "seconds.defense": seconds})
        if len(finished) < MIN_CLIENTS:
            self.report.metrics["unguarded"] = 1
        return messages.to_record(weights), MetricRecord(dict(self.report.metrics))

    def combine(self, server_round: int, start: Weights, finishers: dict[str, Finisher]) -> Weights:
        self.federation.load(start)
        if self.progress["head"]:
            self.mode.last_layer.load_state_dict(self.progress["head"])
        return self.federation.weights()
