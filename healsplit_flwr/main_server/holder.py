"""A holder of clients: their sessions, and the replicas, records and deposits that those leave."""

import copy
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from torch import nn

from healsplit_flwr.config import Limits, MainServerSettings, TrainingSettings
from healsplit_flwr.defense.repair import Repairer
from healsplit_flwr.main_server.audit_sessions import AuditSession, FindingsSession
from healsplit_flwr.main_server.deposits import DepositReceiver
from healsplit_flwr.main_server.post import Post
from healsplit_flwr.main_server.receivers import RECEIVERS
from healsplit_flwr.main_server.session import EvaluationSession, Session, TrainingSession
from healsplit_flwr.main_server.validation import BatchValidator
from healsplit_flwr.models import build_halves
from healsplit_flwr.split.learner import Replica
from healsplit_flwr.split.modes import MODES, Mode
from healsplit_flwr.split.refit import Refitter
from healsplit_flwr.support.compute import find_device, place
from healsplit_flwr.support.holding import fetched
from healsplit_flwr.support.seeds import derive_seed
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Deposit, Task, Weights

NewSession = Callable[["Holder"], Session]
"""Called at the client's holder, so it must be fit to travel there."""


@dataclass(frozen=True)
class Closed:
    """What a holder's part of a round has left."""

    tallies: dict[str, pb.Tally]
    finished: dict[str, Session]
    deposits: dict[str, Deposit]


class Usage(NamedTuple):
    cpu: float
    """Seconds, of the whole process."""
    refit: float
    """The refit's among them."""
    bytes: int


class Holder:
    """The main server has one of its own, which holds all clients unless there are others on Ray."""

    address = ""
    """Where its clients stream to, if not to the main server."""

    def __init__(self, settings: MainServerSettings, task: Task, limits: Limits, seed: int) -> None:
        self.recipe, self._settings = (settings, task, limits, seed), settings
        halves = build_halves(settings, task, seed, pretrained=False)
        self.server_half = place(halves.server.eval(), find_device(settings.device))
        self.validator = BatchValidator(halves.cut_shape, len(task.classes), settings.batch_size, limits)
        limits.require_batch_fits(settings.batch_size, halves.sample_bytes)
        self.refitter = Refitter(self.server_half, may_solve=not settings.warm_start)
        self.post = Post({"server half": self.server_half, "refitter": self.refitter})
        self._round, self._asked = pb.RoundSpec(), time.process_time()
        self._deposits: dict[str, Deposit] = {}
        self._held_out: dict[str, Deposit] = {}
        """What the clients of a frozen half deposited, to train on and to be scored on."""
        self.sessions: dict[str, Session] = {}
        """Its clients in the open round; empty between rounds."""

    def begin(self, spec: pb.RoundSpec) -> None:
        """Let go of the round before."""
        self._round, self.sessions = spec, {}
        if not (mode_in(spec).held or spec.evaluate):
            self._deposits = {}

    def load(self, weights: Weights) -> None:
        self.server_half.load_state_dict(fetched(weights))

    def open(self, clients: Mapping[str, NewSession], tokens: Mapping[str, str]) -> str:
        """Return its address."""
        sessions = {name: new_session(self) for name, new_session in clients.items()}
        for name, session in sessions.items():
            session.token = tokens[name]
        self.sessions = sessions
        return self.address

    def close(self) -> Closed:
        sessions, self.sessions = self.sessions, {}
        tallies = {name: copy.deepcopy(session.tally) for name, session in sessions.items()}
        finished = {name: session for name, session in sessions.items() if not tallies[name].failure}
        return Closed(tallies, finished, dict(self._deposits))

    def usage(self) -> Usage:
        """Since it was last asked."""
        used = Usage(time.process_time() - self._asked, self.refitter.cpu_seconds, self.post.bytes)
        self._asked, self.refitter.cpu_seconds, self.post.bytes = time.process_time(), 0, 0
        return used

    def training(
        self, *, name: str, new_replica: Callable[[], Replica], repairer: Repairer | None
    ) -> Session:
        epochs, observe_only = self._settings.local_epochs, self._settings.defense.observe_only
        return TrainingSession(
            self.validator,
            RECEIVERS[mode_in(self._round).name](self.validator, self._deposits, name, epochs=epochs),
            new_replica,
            record=self._round.record,
            repairer=repairer,
            observe_only=observe_only,
        )

    def evaluation(self, *, name: str) -> Session:
        receiver = RECEIVERS[mode_in(self._round).name](self.validator, self._held_out, name)
        return EvaluationSession(self.validator, receiver, self.server_half)

    def audit(self, *, name: str) -> Session:
        stores = self._deposits, self._held_out if mode_in(self._round).held else {}
        return AuditSession(self.validator, *(DepositReceiver(self.validator, s, name) for s in stores))

    def findings(self, *, findings: pb.Findings) -> Session:
        return FindingsSession(self.validator, findings)


def mode_in(spec: pb.RoundSpec) -> type[Mode]:
    return MODES[pb.RoundSpec.Mode.Name(spec.mode)]


def replica_maker(
    half: nn.Module, settings: TrainingSettings, seed: int, spec: pb.RoundSpec
) -> Callable[[str], Replica]:
    """It refers to no holder. Sessions keep it, and that cycle would keep a run in memory."""
    return partial(_new_replica, half, settings, seed, spec.round, spec.proximal_mu)


def _new_replica(
    half: nn.Module, settings: TrainingSettings, seed: int, server_round: int, proximal_mu: float, name: str
) -> Replica:
    own_seed = derive_seed(seed, server_round, name)
    return Replica(copy.deepcopy(half), settings, seed=own_seed, proximal_mu=proximal_mu)
