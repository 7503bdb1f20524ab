"""What a replica and its client get from a batch that is repaired in the step."""

import copy

import torch
from torch import nn

from healsplit_flwr.config import Limits, TrainingSettings
from healsplit_flwr.defense.repair import Repairer
from healsplit_flwr.main_server.receivers import StreamReceiver
from healsplit_flwr.main_server.session import EvaluationSession, TrainingSession
from healsplit_flwr.main_server.validation import BatchValidator
from healsplit_flwr.split.learner import Replica
from healsplit_flwr.support.seeds import seeded
from healsplit_flwr.transport.codec import decode, encode
from healsplit_flwr.transport.v1 import main_server_pb2 as pb

with seeded("session"):
    HALF, SMASHED = nn.Sequential(nn.BatchNorm1d(40), nn.Linear(40, 3)).eval(), torch.randn(8, 40)
LABELS = torch.arange(8) % 3


def play(smashed, labels, **options):
    rules, half = BatchValidator((40,), 3, 8, Limits()), copy.deepcopy(HALF)
    session = TrainingSession(
        rules,
        StreamReceiver(rules),
        lambda: Replica(half, TrainingSettings(), seed=0),
        record=True,
        **options,
    )
    gradient = decode(session.answer(pb.Batch(smashed=encode(smashed), labels=encode(labels))).gradient)
    session.finish()
    return gradient, dict(session.weights), session


def test_a_corrupt_sample_reaches_neither_batch_norm_nor_the_client():
    smashed = SMASHED.clone()
    smashed[0] *= 50
    gradient, weights, session = play(smashed, LABELS, repairer=Repairer(HALF))
    expected = play(SMASHED[1:], LABELS[1:])
    torch.testing.assert_close((gradient[1:], weights), expected[:2], rtol=0, atol=0)
    assert not gradient[0].any() and session.repairs.kept.tolist() == [False] + [True] * 7
    assert session.tally.samples == len(session.record) == 8


def test_the_client_gets_the_gradient_of_the_corrected_label():
    gradient, _, session = play(SMASHED, (LABELS + 1) % 3, repairer=Repairer(HALF, torch.eye(3).roll(1, 1)))
    torch.testing.assert_close(gradient, play(SMASHED, LABELS)[0])
    assert torch.equal(session.repairs.labels, LABELS) and torch.equal(
        session.record.labels, (LABELS + 1) % 3
    )


def test_observing_notes_the_correction_and_trains_on_what_was_sent():
    found = play(SMASHED, LABELS, repairer=Repairer(HALF, torch.eye(3).roll(1, 1)), observe_only=True)
    torch.testing.assert_close(found[:2], play(SMASHED, LABELS)[:2], rtol=0, atol=0)
    assert torch.equal(found[2].repairs.labels, (LABELS - 1) % 3)


def test_samples_that_overflow_the_model_cost_their_sender_the_evaluation():
    rules, half = BatchValidator((40,), 3, 8, Limits()), nn.Linear(40, 3)
    nn.init.constant_(half.weight, 1e36)
    for value, failure in ((0.0, ""), (100.0, "the model's output for its samples is not finite")):
        session = EvaluationSession(rules, StreamReceiver(rules), half)
        session.answer(
            pb.Batch(smashed=encode(torch.full((8, 40), value)), labels=encode(LABELS), validation=3)
        )
        session.finish()
        assert (session.tally.failure, len(session.test.labels)) == (failure, 5)
