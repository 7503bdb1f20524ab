"""A dry run of a healed round on the main server's own code, with no process or network."""

import copy

import torch
from torch import Tensor

from healsplit_flwr.config import DefenseSettings, Limits, MainServerSettings
from healsplit_flwr.coordinator.model import InitialModel
from healsplit_flwr.main_server.run import Run
from healsplit_flwr.preflight.dry_run.stages import stage
from healsplit_flwr.split.learner import Learner
from healsplit_flwr.support.seeds import seeded
from healsplit_flwr.transport import channel
from healsplit_flwr.transport.stream import as_batch
from healsplit_flwr.transport.v1 import main_server_pb2 as pb

_CLIENTS = ("first", "second", "third", "noisy")
_SAMPLES = 16
_REMEDY = (
    "The defense runs the server half in eval mode on smashed data of any batch size, from several threads. "
    "Simplify that half, or check the defense.* settings."
)


def try_round(start: InitialModel) -> pb.HealReport:
    """One client sends noise, so that it is searched, given substitutes and replayed."""
    settings = start.settings.for_main_server()
    # A plug-in is not called with made-up samples, and the main server's limits are checked elsewhere.
    quick = {"gan_steps": 1, "distill_steps": 1, "walk_steps": 1, "trust": "peers"}
    own = {"detector": "tas", "detector_options": {}, "healer_options": {}}
    healer = "resample" if settings.defense.healer == "resample" else "generative"
    defense = settings.defense.only(DefenseSettings, healer=healer, **quick, **own)
    size = min(_SAMPLES, settings.batch_size)
    settings = settings.only(MainServerSettings, defense=defense, batch_size=size, model=start.source.model)
    with stage(start, "in a healing step", _REMEDY):
        run = Run(settings, start.task, Limits(message_mb=2047), secret="")
        run.put(channel.SERVER_HALF, start.halves.server.state_dict())
        run.open_round(pb.RoundSpec(round=1, clients=_CLIENTS, record=True, repair=True))
        for (name, session), sent in zip(run.sessions.items(), _smashed(start).split(_SAMPLES), strict=True):
            for rows in torch.arange(_SAMPLES).split(size):
                session.answer(as_batch(sent[rows] * (100 if name == "noisy" else 1), rows % 2, 32))
            session.finish()
            session.release()
        tallies = run.close_round()
        if failure := tallies["first"].failure:
            raise ValueError(failure)
        report = run.heal([name for name in _CLIENTS if not tallies[name].failure], substitute=True)
        run.get(channel.SNAPSHOT)
        return report


@torch.no_grad()
def _smashed(start: InitialModel) -> Tensor:
    with seeded("dry run"):
        inputs = start.mode.probe(start.task, _SAMPLES * len(_CLIENTS))
    if not start.mode.trains_client:
        return inputs
    front = Learner(copy.deepcopy(start.halves.client), start.settings, seed=0)
    return torch.cat([front.forward(part) for part in inputs.split(_SAMPLES)])
