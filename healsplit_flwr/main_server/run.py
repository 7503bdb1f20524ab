"""The main server's state during one run."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch

from healsplit_flwr.aggregation.layout import Layout
from healsplit_flwr.config import Limits, MainServerSettings, TrainingSettings
from healsplit_flwr.config.server import MIN_CLIENTS
from healsplit_flwr.defense import Defense
from healsplit_flwr.defense.audit.dossiers import Setting
from healsplit_flwr.defense.healing import Healing, timing
from healsplit_flwr.defense.replicas import Replicas
from healsplit_flwr.defense.snapshot import snapshot
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.main_server.audit_seats import AuditSeat, FindingsSeat
from healsplit_flwr.main_server.delivery import Delivery
from healsplit_flwr.main_server.rules import BatchRules
from healsplit_flwr.main_server.seat import EvaluationSeat, Seat, TrainingSeat
from healsplit_flwr.main_server.spill import Spill
from healsplit_flwr.models import build_halves
from healsplit_flwr.split.learner import Replica
from healsplit_flwr.split.refit import Share, refit
from healsplit_flwr.support.compute import find_device, place
from healsplit_flwr.support.seeds import derive_seed
from healsplit_flwr.transport import channel
from healsplit_flwr.transport.findings import to_message
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import ISSUES, Holding, Record, Task

S = TypeVar("S", bound=Seat)


class Run:
    """The server half, the defense and the current round. The ServerApp's checkpoint is their only store."""

    def __init__(self, settings: MainServerSettings, task: Task, limits: Limits, *, secret: str) -> None:
        self._settings = settings
        self._seed = derive_seed(settings.seed, secret)
        halves = build_halves(settings, task, self._seed, pretrained=False)
        self._server_half = place(halves.server.eval(), find_device(settings.device))
        self._rules = BatchRules(halves.cut_shape, len(task.classes), settings.batch_size, limits)
        limits.require_batch_fits(settings.batch_size, halves.sample_bytes)
        self._defense = Defense(len(task.classes), settings.defense, seed=self._seed)
        self._round = pb.RoundSpec()
        self._finished: dict[str, Seat] = {}
        self._spill = Spill()
        self._holdings: dict[str, Holding] = {}
        self._held_out: dict[str, Holding] = {}
        """What the clients of a frozen half deposited, to train on and to be scored on."""
        self._findings: dict[str, pb.Findings] = {}
        self._root: list[Record] | None = None
        self._snapshot: Callable[[], dict[str, Any]] = dict
        self.seats: dict[str, Seat] = {}
        """The clients of the open round; empty between rounds."""

    def open_round(self, spec: pb.RoundSpec) -> dict[str, str]:
        self._spill.close()
        self._round, self._finished, self._spill, self._snapshot = spec, {}, Spill(), dict
        self._root = None
        if not (spec.deposit or spec.evaluate):  # Only a frozen half's samples stay what they were.
            self._holdings = {}
        self.seats = {name: self._new_seat(name, spec) for name in spec.clients}
        return {name: seat.token for name, seat in self.seats.items()}

    def close_round(self) -> dict[str, pb.Tally]:
        seats, self.seats = self.seats, {}
        tallies = {name: copy.deepcopy(seat.tally) for name, seat in seats.items()}
        self._finished = {name: seat for name, seat in seats.items() if not tallies[name].failure}
        return tallies

    def heal(self, clients: Sequence[str], *, substitute: bool) -> pb.HealReport:
        if not self._round.record:
            raise HealSplitError("this round was not recorded, so it cannot be healed")
        if (self._root is None) == (self._settings.defense.trust == "root"):
            raise HealSplitError('a round is healed with a root if, and only if, defense.trust is "root"')
        seats = {name: self._finished_seat(name, TrainingSeat) for name in clients}
        records = {name: seat.record for name, seat in seats.items()}
        replicas = Replicas(
            {name: seat.weights for name, seat in seats.items()},
            new=self._replica_maker(),
            keep=self._spill.keep,
            settings=self._training,
            seed=derive_seed(self._seed, self._round.round),
            held=self._round.deposit,
        )
        mendings = {name: seat.mending for name, seat in seats.items()}
        healed = self._defense.heal(
            records, self._server_half, substitute=substitute, root=self._root, mendings=mendings
        )
        self._remember(healed, seats)
        weights = self._defense.aggregate(healed, records, replicas, self._server_half)
        self._server_half.load_state_dict(weights)
        verdicts = {
            name: pb.Verdict(
                outcome=v.outcome,
                reason=v.reason,
                flagged=v.flagged,
                relabeled=v.relabeled,
                allowance=healed.allowances[name],
            )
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
            samples_by_class=sent.bincount(minlength=self._rules.classes).tolist(),
            flagged_by_class=flagged.bincount(minlength=self._rules.classes).tolist(),
        )

    def average(self, clients: Sequence[str], *, refitting: bool = False) -> None:
        if refitting and not self._round.record:
            raise HealSplitError("this round was not recorded, so there is nothing to refit on")
        seats = [self._finished_seat(name, TrainingSeat) for name in sorted(clients)]
        mean = Layout.of(self._server_half).mean([s.weights for s in seats], [s.tally.samples for s in seats])
        weights = self._server_half.state_dict() | mean
        if refitting:
            shares, seed = (
                [Share.whole(seat.record) for seat in seats],
                derive_seed(self._seed, self._round.round),
            )
            weights = refit(
                self._server_half, weights, shares, self._training, seed=seed, held=self._round.deposit
            )
        self._server_half.load_state_dict(weights)

    def audit(self, clients: Sequence[str]) -> pb.AuditReport:
        sketches = {name: self._finished_seat(name, AuditSeat).sketches for name in clients}
        if not (holdings := {name: self._holdings[name] for name in clients}):
            return pb.AuditReport()
        audits = self._defense.history.audits
        found = audits.findings(holdings, sketches, self._audit_setting, frozen=self._round.deposit)
        self._findings = {name: to_message(found[name], holdings[name].record.labels) for name in found}
        return pb.AuditReport(
            sites={
                name: pb.AuditReport.Counts(
                    samples=len(sketches[name]), issues=own.issues.bincount(minlength=len(ISSUES)).tolist()
                )
                for name, own in found.items()
            }
        )

    def get(self, name: str) -> Any:
        if name == channel.SNAPSHOT:
            return self._snapshot()
        if name.startswith(channel.REPLICA):
            return self._finished_seat(name.removeprefix(channel.REPLICA), TrainingSeat).weights
        return self._part(name).state_dict()

    def put(self, name: str, state: Any) -> None:
        if name == channel.ROOT:
            self._root = [Record(*view) for view in state]
        else:
            self._part(name).load_state_dict(state)

    def _remember(self, healed: Healing, seats: dict[str, TrainingSeat]) -> None:
        history, held = self._defense.history, self._round.deposit
        keys = {name: given for name, seat in seats.items() if not held and (given := seat.keys) is not None}
        history.audits.note(healed, keys, self._rules.classes)
        if held and healed.detection and self._settings.defense.variant == "full":
            with timing(healed, "audit"):
                history.audits.advise(healed, self._holdings, self._audit_setting, rounds=history.rounds)

    @property
    def _audit_setting(self) -> Setting:
        return Setting(self._server_half, self._rules.classes, self._defense.history.label_errors, self._seed)

    def _new_seat(self, name: str, spec: pb.RoundSpec) -> Seat:
        if spec.findings:
            return FindingsSeat(self._rules, self._findings.get(name, pb.Findings()))
        if spec.audit:
            return AuditSeat(self._rules, Delivery(self._rules, self._holdings, name))
        if spec.evaluate:
            held_out = Delivery(self._rules, self._held_out, name) if spec.deposit else None
            return EvaluationSeat(self._rules, self._server_half, held_out)
        delivery = Delivery(self._rules, self._holdings, name, epochs=self._settings.local_epochs)
        # Too few clients are only averaged, whatever earlier rounds showed.
        mends = spec.mend and len(spec.clients) >= MIN_CLIENTS
        return TrainingSeat(
            self._rules,
            partial(self._replica_maker(), name),
            self._spill,
            record=spec.record,
            mender=self._defense.mender(name, self._server_half, held=spec.deposit) if mends else None,
            observe_only=self._settings.defense.observe_only,
            delivery=delivery if spec.deposit else None,
        )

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

    def _finished_seat(self, name: str, kind: type[S]) -> S:
        if not isinstance(seat := self._finished.get(name), kind):
            raise HealSplitError(f"{name!r} did not finish the last closed round")
        return seat

    def _replica_maker(self) -> Callable[[str], Replica]:
        """It must not refer to the run. Seats hold it, and that cycle would keep an ended run in memory."""
        half, settings, seed, spec = self._server_half, self._training, self._seed, self._round

        def make(name: str) -> Replica:
            own_seed = derive_seed(seed, spec.round, name)
            return Replica(copy.deepcopy(half), settings, seed=own_seed, proximal_mu=spec.proximal_mu)

        return make
