"""The round that every strategy shares: open it, check the replies, and combine what is left."""

import logging
import time
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from healsplit_flwr.aggregation.weights import MAX_MAGNITUDE, find_defect, prefixed, within
from healsplit_flwr.strategy.federation import CLIENT, SERVER, Federation, MissedQuorum
from healsplit_flwr.strategy.replies import Finisher, failure, read_reply
from healsplit_flwr.support.seeds import generator, seeded
from healsplit_flwr.transport import channel, messages
from healsplit_flwr.transport.codec import decode
from healsplit_flwr.types import Verdict, Weights

log = logging.getLogger("flwr")


@dataclass
class RoundReport:
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """For every invited client."""
    samples: dict[str, int] = field(default_factory=dict)
    """For the clients that finished."""
    metrics: dict[str, float] = field(default_factory=dict)
    by_class: dict[str, list[int]] = field(default_factory=dict)
    """Counts of samples by declared label, if the strategy inspects samples."""
    camps: list[list[str]] = field(default_factory=list)
    """The groups that label alike samples differently, if there are several."""
    snapshot: dict[str, Any] = field(default_factory=dict)
    """What the defense saw, in a run's last round."""


class SplitStrategy(Strategy):
    """Its arrays are the joined model. Clients get the client half, and the main server the rest."""

    records = False
    """Whether the main server must keep the round's smashed data."""
    repairs = False
    """Whether it may heal samples in the step."""

    def __init__(self, federation: Federation) -> None:
        self.federation = federation
        self.report = RoundReport()
        self.confusions: dict[str, dict[str, torch.Tensor]] = {}
        """The latest federated evaluation: for "test" and "validation", each client's confusion matrix."""
        self.assessment: dict[str, Any] = {}
        """The main server's scores of that evaluation's probabilities, if it saw any."""
        self._start: Weights = {}
        self._sent: dict[str, Message] = {}

    @abstractmethod
    def combine(self, server_round: int, start: Weights, finishers: dict[str, Finisher]) -> Weights:
        """Return the next joined model, and put a verdict on each finisher into `self.report`."""

    def invite(self, server_round: int, start: Weights, candidates: list[str]) -> tuple[list[str], float]:
        """Choose among this round's candidates, and give FedProx's mu."""
        return candidates, 0.0

    def state_dict(self) -> Any:
        return None

    def load_state_dict(self, state: Any) -> None:
        """Continue from a checkpoint, on a main server that has just started the run."""

    def summary(self) -> None:
        log.info(
            "%s on a split model, with %d clients", type(self).__name__, len(self.federation.roster.names)
        )

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        federation = self.federation
        self._start = messages.to_weights(arrays)
        quorum = federation.quorum(federation.participants)
        online = federation.roster.online(grid, fewest=quorum)
        if len(online) < quorum:
            raise MissedQuorum(f"{len(online)} clients are online, and the quorum is {quorum}.")
        names = sorted(online)
        drawn = torch.randperm(
            len(names), generator=generator(federation.settings.seed, "invite", server_round)
        )
        candidates = sorted(names[row] for row in drawn[: federation.participants].tolist())
        invited, mu = self.invite(server_round, self._start, candidates)
        self._quorum = quorum if invited == candidates else federation.quorum(len(invited))
        return self._open(
            server_round, self._start, {name: online[name] for name in invited}, MessageType.TRAIN, mu
        )

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        started = time.perf_counter()
        tallies = self.federation.control.close_round()
        # A dead node's error comes from the SuperLink, so a reply is known by what it answers.
        answers = {reply.metadata.reply_to_message_id: reply for reply in replies}
        self.report, finishers = RoundReport(), {}
        for name, sent in self._sent.items():
            result = read_reply(
                answers.get(sent.metadata.message_id), tallies[name], within(self._start, CLIENT)
            )
            if isinstance(result, Finisher):
                finishers[name], self.report.samples[name] = result, result.samples
            else:
                self.report.verdicts[name] = Verdict("failed", result)
                log.warning("Round %d: %s loses the round: %s", server_round, name, result)
        if len(finishers) < self._quorum:
            failed = [f" For example {name}: {v.reason}" for name, v in self.report.verdicts.items()]
            raise MissedQuorum(
                f"{len(finishers)} of {len(self._sent)} clients finished, and the quorum is {self._quorum}."
                + "".join(failed[:1])
            )

        weights = self.combine(server_round, self._start, finishers)
        if defect := find_defect(weights, self._start) or self._overflow(weights):
            log.warning(
                "Round %d keeps the previous model. The new one is unusable: %s", server_round, defect
            )
            weights, self.report.metrics["model_discarded"] = self._start, 1
        samples = sum(self.report.samples.values())
        loss = sum(finisher.loss * finisher.samples for finisher in finishers.values()) / samples
        self.report.metrics |= {"samples": samples, "train_loss": loss}
        self.report.metrics["bytes"] = sum(tally.bytes for tally in tallies.values())
        self.report.metrics["work.server"] = sum(tally.seconds for tally in tallies.values())
        self.report.metrics["seconds.defense"] = time.perf_counter() - started
        return messages.to_record(weights), MetricRecord(dict(self.report.metrics))

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if self.federation.settings.evaluation != "federated":
            return []
        online = self.federation.roster.online(grid, fewest=1)
        return self._open(server_round, messages.to_weights(arrays), online, MessageType.EVALUATE)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        if self.federation.settings.evaluation != "federated":
            return None
        tallies = self.federation.control.close_round()
        # Suspects count too: without them, each strategy would be scored on samples of its own choosing.
        finished = {name: tally for name, tally in sorted(tallies.items()) if not tally.failure}
        self.confusions = {
            "test": {name: decode(tally.confusion) for name, tally in finished.items()},
            "validation": {name: decode(tally.validation_confusion) for name, tally in finished.items()},
        }
        self.assessment = self.federation.control.get(channel.SCORES)
        total = sum(self.confusions["test"].values(), torch.zeros(1, 1))
        return MetricRecord({"accuracy": float(total.trace() / total.sum())}) if total.any() else None

    def close_queries(self, replies: Iterable[Message]) -> tuple[dict[str, Message], dict[str, str]]:
        """Return the replies of the clients that finished the open step, and why each other one did not."""
        self._tallies = self.federation.control.close_round()
        answers = {reply.metadata.reply_to_message_id: reply for reply in replies}
        finished, failed = {}, dict.fromkeys(self._expected, "it was offline")
        for name, sent in self._sent.items():
            failed[name] = failure(reply := answers.get(sent.metadata.message_id), self._tallies[name])
            if reply and not failed[name]:
                finished[name] = reply
        return finished, {name: cause for name, cause in failed.items() if cause}

    @property
    def _expected(self) -> Sequence[str]:
        return self.federation.roster.names

    def joined_models(self, finishers: Mapping[str, Finisher]) -> dict[str, Weights]:
        """Fetch each finisher's replica, and join it to its client half."""
        control = self.federation.control
        return {
            name: prefixed(finisher.client_half, CLIENT)
            | prefixed(control.get(channel.REPLICA + name), SERVER)
            for name, finisher in finishers.items()
        }

    def _open(
        self, server_round: int, weights: Weights, nodes: Mapping[str, int], kind: str, mu: float = 0.0
    ) -> list[Message]:
        federation, training = self.federation, kind == MessageType.TRAIN
        federation.control.put(channel.SERVER_HALF, within(weights, SERVER))
        tokens = federation.control.open_round(
            server_round,
            list(nodes),
            proximal_mu=mu,
            record=self.records and training,
            evaluate=kind == MessageType.EVALUATE,
            audit=kind == messages.AUDIT,
            findings=kind == messages.FETCH,
            repair=self.repairs and training,
            mode=federation.mode.name,
            learning_rate=federation.settings.rate_in(server_round),
        )
        arrays, timeout = messages.to_record(within(weights, CLIENT)), federation.settings.round_timeout
        settings, self._sent = federation.client_settings(server_round), {}
        for name, node in nodes.items():
            content = RecordDict({messages.ARRAYS: arrays})
            order = messages.Order(
                round=server_round,
                client=name,
                token=tokens[name],
                timeout=timeout,
                proximal_mu=mu,
                settings=settings,
                task=federation.task,
                mode=federation.mode.name,
                frozen=federation.mode.digest,
                window=federation.window(name),
            )
            messages.attach(content, order)
            self._sent[name] = Message(content, node, kind, ttl=timeout, group_id=str(server_round))
        return list(self._sent.values())

    @torch.no_grad()
    def _overflow(self, weights: Weights) -> str | None:
        """Finite weights can still overflow in use. Every honest client would then fail, and end the run."""
        halves, mode = self.federation.load(weights), self.federation.mode
        with seeded("overflow"):
            smashed = mode.front.train()(mode.probe(self.federation.task, 2))
            largest = torch.maximum(smashed.abs().max(), halves.server.train()(smashed).abs().max())
        return None if largest <= MAX_MAGNITUDE / 1e3 else f"its activations reach {largest:.2g}"
