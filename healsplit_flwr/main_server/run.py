"""The main server's state during one run."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import repeat
from operator import methodcaller
from typing import Any, TypeVar

import torch

from healsplit_flwr.aggregation.weights import WeightLayout
from healsplit_flwr.auditing.findings import find_issues
from healsplit_flwr.config import Limits, MainServerSettings, TrainingSettings
from healsplit_flwr.config.server import MIN_CLIENTS
from healsplit_flwr.defense import Defense
from healsplit_flwr.defense.labels.held_out import HeldOut
from healsplit_flwr.defense.replicas import Replicas
from healsplit_flwr.defense.snapshot import snapshot
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.main_server.audit_sessions import AuditSession
from healsplit_flwr.main_server.holder import Holder, NewSession, mode_in, replica_maker
from healsplit_flwr.main_server.sealing import Seal
from healsplit_flwr.main_server.session import Session, TrainingSession, assess_sessions
from healsplit_flwr.main_server.spill import spilled
from healsplit_flwr.main_server.stations import Cluster
from healsplit_flwr.split.learner import Replica
from healsplit_flwr.split.modes import Mode
from healsplit_flwr.split.refit import RefitSamples
from healsplit_flwr.support.holding import Far, call_at, fetched, map_at, staying
from healsplit_flwr.support.issues import ISSUES
from healsplit_flwr.support.seeds import derive_seed
from healsplit_flwr.transport import channel
from healsplit_flwr.transport.findings import to_message
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Deposit, Record, Task, Weights

S = TypeVar("S", bound=Session)


class Run:
    """The server half, the defense and the current round. The ServerApp's checkpoint is their only store.

    Clients' sessions, replicas and records are with holders: its own, or else those of a `cluster`.
    """

    def __init__(
        self,
        settings: MainServerSettings,
        task: Task,
        limits: Limits,
        *,
        secret: str,
        cluster: Cluster | None = None,
    ) -> None:
        self._settings, self._classes = settings, task.classes
        self._seed, self._seal = derive_seed(settings.seed, secret), Seal(secret)
        self._own = own = Holder(settings, task, limits, self._seed)
        self._server_half, self._validator, self._refitter = own.server_half, own.validator, own.refitter
        self._far = cluster.start(own) if cluster else []
        self.post, self._holders = own.post, self._far or [own]
        self._seats: dict[str, int] = {}
        """Each client's holder. It keeps the same one, which may have its deposits."""
        self._addresses: dict[str, str] = {}
        self._streamed = 0
        self._defense = Defense(len(task.classes), settings.defense, seed=self._seed)
        self._round = pb.RoundSpec()
        self._finished: dict[str, Session] = {}
        self._deposits: dict[str, Deposit] = {}
        self._findings: dict[str, pb.Findings] = {}
        self._root: list[Record] | None = None
        self._snapshot: Callable[[], dict[str, Any]] = dict

    @property
    def sessions(self) -> dict[str, Session]:
        """Of the clients that stream to the main server itself."""
        return self._own.sessions

    def open_round(self, spec: pb.RoundSpec) -> dict[str, str]:
        self._round, self._snapshot, self._root = spec, dict, None
        self._finished, self._deposits, holders = {}, {}, self._holders
        map_at(holders, methodcaller("begin", spec), holders)
        clients: list[dict[str, NewSession]] = [{} for _ in holders]
        for name in spec.clients:
            seat = self._seats.setdefault(name, len(self._seats) % len(holders))
            clients[seat][name] = self._new_session(name, spec)
        tokens = [{name: secrets.token_urlsafe(32) for name in own} for own in clients]
        addresses = map_at(holders, Holder.open, holders, clients, tokens)
        self._addresses = {name: addresses[self._seats[name]] for name in spec.clients}
        return {name: tokens[self._seats[name]][name] for name in spec.clients}

    def close_round(self) -> dict[str, pb.Tally]:
        self._finished, tallies = {}, dict[str, pb.Tally]()
        for closed in map_at(self._holders, methodcaller("close"), self._holders):
            tallies |= closed.tallies
            self._finished |= closed.finished
            self._deposits |= closed.deposits
        self._streamed += sum(tally.bytes for tally in tallies.values())
        return tallies

    def heal(self, clients: Sequence[str], *, substitute: bool) -> pb.HealReport:
        if not self._round.record:
            raise HealSplitError("this round was not recorded, so it cannot be healed")
        if (self._root is None) == (self._settings.defense.trust == "root"):
            raise HealSplitError('a round is healed with a root if, and only if, defense.trust is "root"')
        sessions = {name: self._finished_session(name, TrainingSession) for name in clients}
        records = {name: session.record for name, session in sessions.items()}
        seed = derive_seed(self._seed, self._round.round)
        replicas = Replicas(
            {name: session.weights for name, session in sessions.items()},
            new=self._replica_maker(),
            keep=spilled,
            settings=self._training,
            refit=partial(self._refitter, settings=self._training, seed=seed, held=self._mode.held),
            seed=seed,
            undrawn=self._undrawn(sessions),
        )
        repairs = {name: session.repairs for name, session in sessions.items()}
        deposits = self._deposits if self._mode.held else None
        healed = self._defense.heal(
            records,
            self._server_half,
            substitute=substitute,
            root=self._root,
            repairs=repairs,
            deposits=deposits,
        )
        weights = self._defense.aggregate(healed, records, replicas, self._server_half)
        self._adopt(weights)
        verdicts = {
            name: pb.Verdict(**vars(v), allowance=healed.allowances[name])
            for name, v in healed.verdicts.items()
        }
        self._snapshot = partial(snapshot, healed, records)
        sent = torch.cat([record.labels for record in records.values()])
        flagged = torch.cat(
            [records[name].labels[[*v.flagged, *v.relabeled]] for name, v in healed.verdicts.items()]
        )
        return pb.HealReport(
            verdicts=verdicts,
            metrics=healed.metrics,
            camps=[pb.Camp(clients=camp) for camp in healed.camps],
            networks_changed=healed.networks_changed,
            samples_by_class=sent.bincount(minlength=self._validator.classes).tolist(),
            flagged_by_class=flagged.bincount(minlength=self._validator.classes).tolist(),
        )

    def average(self, clients: Sequence[str], *, refitting: bool = False, solve: bool = False) -> None:
        if refitting and not self._round.record:
            raise HealSplitError("this round was not recorded, so there is nothing to refit on")
        named = {name: self._finished_session(name, TrainingSession) for name in sorted(clients)}
        sessions = named.values()
        mean = WeightLayout.of(self._server_half).mean(
            [s.weights for s in sessions], [s.tally.samples for s in sessions]
        )
        weights = self._server_half.state_dict() | mean
        if refitting:
            samples = [
                RefitSamples.whole(named[n].record, times) for n, times in self._undrawn(named).items()
            ]
            seed, held = derive_seed(self._seed, self._round.round), self._mode.held
            refit = partial(self._refitter, settings=self._training, seed=seed, held=held)
            refitted = call_at(self._holders[0], refit, weights, samples)
            weights = self._refitter.solved(samples) if solve else refitted
        self._adopt(weights)

    def audit(self, clients: Sequence[str], *, labels: bool = True) -> pb.AuditReport:
        sessions = {name: self._finished_session(name, AuditSession) for name in clients}
        sketches, copies = (
            {n: getattr(s, part) for n, s in sessions.items()} for part in ("sketches", "copies")
        )
        if not (records := {name: self._deposits[name].record for name in clients}):
            return pb.AuditReport()
        held_out = {name: HeldOut(s.held_out, s.validation) for name, s in sessions.items() if s.held_out}
        context = self._defense.history.labels, self._server_half, self._validator.classes
        audit = find_issues(
            records,
            sketches,
            *context,
            deep=not self._mode.held,
            labels=labels,
            seed=self._seed,
            own_copies=copies,
            held_out=held_out,
        )
        report = pb.AuditReport(synonyms=[label for pair in audit.synonyms for label in pair])
        report.shortfalls.extend(report.Shortfall(**found._asdict()) for found in audit.shortfalls)
        self._findings = {}
        for name, own in audit.findings.items():
            sent = torch.cat([part.labels for part in (records[name], sessions[name].held_out) if part])
            self._findings[name] = to_message(own, sent)
            counts = own.issues.bincount(minlength=len(ISSUES)).tolist()
            rate = audit.rates.get(name, ())
            report.sites[name].CopyFrom(report.Counts(samples=len(sent), issues=counts, wrong_labels=rate))
        return report

    def get(self, name: str) -> Any:
        if name == channel.SNAPSHOT:
            picture = self._snapshot()
            return picture | {"points": {}} if picture and self._seal else picture  # Each is one sample.
        if name == channel.SCORES:
            return assess_sessions(self._finished, self._classes, self._settings.positive_class)
        if name.startswith(channel.REPLICA):
            return fetched(
                self._finished_session(name.removeprefix(channel.REPLICA), TrainingSession).weights
            )
        if name == channel.ADDRESSES:
            return {client: address for client, address in self._addresses.items() if address}
        if name == channel.USAGE:
            return self._usage()
        if name == channel.SERVER_HALF:
            return self._server_half.state_dict()
        return self._seal.close(self._part(name).state_dict(), history=name == channel.DEFENSE_HISTORY)

    def put(self, name: str, state: Any) -> None:
        if name == channel.ROOT:
            self._root = [Record(*view) for view in state]
        elif name == channel.SERVER_HALF:
            self._adopt(state)
        else:
            self._part(name).load_state_dict(self._seal.open(state, self._part(name).state_dict()))

    def _adopt(self, weights: Weights) -> None:
        """Load the server half everywhere. Other holders fetch it from the one that has it, or the first."""
        self._own.load(weights)
        if far := self._far:
            held = weights if isinstance(weights, Far) else call_at(far[0], staying, dict(weights))
            map_at(far, Holder.load, far, repeat(held))

    def _undrawn(self, sessions: Mapping[str, TrainingSession]) -> dict[str, float]:
        """How many times more samples each client has than it trained on."""
        return {
            name: max(
                1, (len(self._deposits[name].record) if self._mode.held else own.holds) / len(own.record)
            )
            for name, own in sessions.items()
        }

    def _usage(self) -> dict[str, float]:
        """Since it was last asked. A byte counts once, and for this process if that is at either end."""
        own, others = self._own.usage(), map_at(self._far, Holder.usage, self._far)
        streamed, self._streamed = self._streamed, 0
        return {
            "cpu_main_server": own.cpu,
            "cpu_holders": sum(used.cpu for used in others),
            "cpu_refit": own.refit + sum(used.refit for used in others),
            "bytes_main_server": own.bytes + (0 if self._far else streamed),
            "bytes_all": own.bytes + streamed + sum(used.bytes for used in others),
        }

    def _new_session(self, name: str, spec: pb.RoundSpec) -> NewSession:
        if spec.findings:
            return partial(Holder.findings, findings=self._findings.get(name, pb.Findings()))
        if spec.audit or spec.evaluate:
            return partial(Holder.audit if spec.audit else Holder.evaluation, name=name)
        # Too few clients are only averaged, whatever earlier rounds showed.
        repairs = spec.repair and len(spec.clients) >= MIN_CLIENTS
        repairer = self._defense.repairer(name, self._server_half) if repairs else None
        return partial(
            Holder.training, name=name, new_replica=partial(self._replica_maker(), name), repairer=repairer
        )

    @property
    def _mode(self) -> type[Mode]:
        return mode_in(self._round)

    @property
    def _training(self) -> TrainingSettings:
        rate = self._round.learning_rate or self._settings.learning_rate
        return self._settings.only(TrainingSettings, learning_rate=rate)

    def _part(self, name: str) -> Any:
        parts = {
            channel.DEFENSE_HISTORY: self._defense.history,
            channel.DEFENSE_NETWORKS: self._defense.substituter,
        }
        if name not in parts:
            raise HealSplitError(f"there is no state named {name!r}")
        return parts[name]

    def _finished_session(self, name: str, kind: type[S]) -> S:
        if not isinstance(session := self._finished.get(name), kind):
            raise HealSplitError(f"{name!r} did not finish the last closed round")
        return session

    def _replica_maker(self) -> Callable[[str], Replica]:
        return replica_maker(self._server_half, self._training, self._seed, self._round)
