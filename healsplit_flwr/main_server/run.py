"""The main server's state during one run."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import torch

from healsplit_flwr.aggregation.weights import WeightLayout
from healsplit_flwr.auditing.findings import find_issues
from healsplit_flwr.config import Limits, MainServerSettings, TrainingSettings
from healsplit_flwr.config.server import MIN_CLIENTS
from healsplit_flwr.defense import Defense
from healsplit_flwr.defense.replicas import Replicas
from healsplit_flwr.defense.snapshot import snapshot
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.main_server.audit_sessions import AuditSession, FindingsSession
from healsplit_flwr.main_server.deposits import DepositReceiver
from healsplit_flwr.main_server.receivers import RECEIVERS
from healsplit_flwr.main_server.sealing import Seal
from healsplit_flwr.main_server.session import EvaluationSession, Session, TrainingSession, assess_sessions
from healsplit_flwr.main_server.spill import spilled
from healsplit_flwr.main_server.validation import BatchValidator
from healsplit_flwr.models import build_halves
from healsplit_flwr.split.learner import Replica
from healsplit_flwr.split.modes import MODES, Mode
from healsplit_flwr.split.refit import RefitSamples, Refitter
from healsplit_flwr.support.compute import find_device, place
from healsplit_flwr.support.issues import ISSUES
from healsplit_flwr.support.seeds import derive_seed
from healsplit_flwr.transport import channel
from healsplit_flwr.transport.findings import to_message
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Deposit, Record, Task

S = TypeVar("S", bound=Session)


class Run:
    """The server half, the defense and the current round. The ServerApp's checkpoint is their only store."""

    def __init__(self, settings: MainServerSettings, task: Task, limits: Limits, *, secret: str) -> None:
        self._settings, self._classes = settings, task.classes
        self._seed, self._seal = derive_seed(settings.seed, secret), Seal(secret)
        halves = build_halves(settings, task, self._seed, pretrained=False)
        self._server_half = place(halves.server.eval(), find_device(settings.device))
        self._validator = BatchValidator(halves.cut_shape, len(task.classes), settings.batch_size, limits)
        limits.require_batch_fits(settings.batch_size, halves.sample_bytes)
        self._defense = Defense(len(task.classes), settings.defense, seed=self._seed)
        self._refitter = Refitter(self._server_half, may_solve=not settings.warm_start)
        self._round = pb.RoundSpec()
        self._finished: dict[str, Session] = {}
        self._deposits: dict[str, Deposit] = {}
        self._held_out: dict[str, Deposit] = {}
        """What the clients of a frozen half deposited, to train on and to be scored on."""
        self._findings: dict[str, pb.Findings] = {}
        self._root: list[Record] | None = None
        self._snapshot: Callable[[], dict[str, Any]] = dict
        self.sessions: dict[str, Session] = {}
        """The clients of the open round; empty between rounds."""

    def open_round(self, spec: pb.RoundSpec) -> dict[str, str]:
        self._round, self._finished, self._snapshot, self._root = spec, {}, dict, None
        if not (self._mode.held or spec.evaluate):
            self._deposits = {}
        self.sessions = {name: self._new_session(name, spec) for name in spec.clients}
        return {name: session.token for name, session in self.sessions.items()}

    def close_round(self) -> dict[str, pb.Tally]:
        sessions, self.sessions = self.sessions, {}
        tallies = {name: copy.deepcopy(session.tally) for name, session in sessions.items()}
        self._finished = {name: session for name, session in sessions.items() if not tallies[name].failure}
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
        self._server_half.load_state_dict(weights)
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
            refitted = self._refitter(weights, samples, settings=self._training, seed=seed, held=held)
            weights = self._refitter.solved(samples) if solve else refitted
        self._server_half.load_state_dict(weights)

    def audit(self, clients: Sequence[str], *, labels: bool = True) -> pb.AuditReport:
        sessions = {name: self._finished_session(name, AuditSession) for name in clients}
        sketches, copies = (
            {n: getattr(s, part) for n, s in sessions.items()} for part in ("sketches", "copies")
        )
        if not (records := {name: self._deposits[name].record for name in clients}):
            return pb.AuditReport()
        held_out = {name: session.held_out for name, session in sessions.items() if session.held_out}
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
        self._findings = {}
        for name, own in audit.findings.items():
            sent = torch.cat([part[name].labels for part in (records, held_out) if name in part])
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
            return self._finished_session(name.removeprefix(channel.REPLICA), TrainingSession).weights
        state = self._part(name).state_dict()
        if name == channel.SERVER_HALF:
            return state
        return self._seal.close(state, history=name == channel.DEFENSE_HISTORY)

    def put(self, name: str, state: Any) -> None:
        if name == channel.ROOT:
            self._root = [Record(*view) for view in state]
        else:
            self._part(name).load_state_dict(self._seal.open(state, self._part(name).state_dict()))

    def _undrawn(self, sessions: Mapping[str, TrainingSession]) -> dict[str, float]:
        """How many times more samples each client has than it trained on."""
        return {
            name: max(
                1, (len(self._deposits[name].record) if self._mode.held else own.holds) / len(own.record)
            )
            for name, own in sessions.items()
        }

    def _new_session(self, name: str, spec: pb.RoundSpec) -> Session:
        if spec.findings:
            return FindingsSession(self._validator, self._findings.get(name, pb.Findings()))
        if spec.audit:
            stores = self._deposits, self._held_out if self._mode.held else {}
            return AuditSession(self._validator, *(DepositReceiver(self._validator, s, name) for s in stores))
        new_receiver = partial(RECEIVERS[self._mode.name], self._validator)
        if spec.evaluate:
            return EvaluationSession(self._validator, new_receiver(self._held_out, name), self._server_half)
        # Too few clients are only averaged, whatever earlier rounds showed.
        repairs = spec.repair and len(spec.clients) >= MIN_CLIENTS
        return TrainingSession(
            self._validator,
            new_receiver(self._deposits, name, epochs=self._settings.local_epochs),
            partial(self._replica_maker(), name),
            record=spec.record,
            repairer=self._defense.repairer(name, self._server_half) if repairs else None,
            observe_only=self._settings.defense.observe_only,
        )

    @property
    def _mode(self) -> type[Mode]:
        return MODES[pb.RoundSpec.Mode.Name(self._round.mode)]

    @property
    def _training(self) -> TrainingSettings:
        rate = self._round.learning_rate or self._settings.learning_rate
        return self._settings.only(TrainingSettings, learning_rate=rate)

    def _part(self, name: str) -> Any:
        parts = {
            channel.SERVER_HALF: self._server_half,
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
        """It must not refer to the run. Sessions hold it, and that cycle would keep a run in memory."""
        half, settings, seed, spec = self._server_half, self._training, self._seed, self._round

        def make(name: str) -> Replica:
            own_seed = derive_seed(seed, spec.round, name)
            return Replica(copy.deepcopy(half), settings, seed=own_seed, proximal_mu=spec.proximal_mu)

        return make
