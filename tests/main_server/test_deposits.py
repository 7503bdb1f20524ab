import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from healsplit_flwr.config import Limits
from healsplit_flwr.main_server.deposits import DepositReceiver
from healsplit_flwr.main_server.validation import BatchValidator
from healsplit_flwr.split.passing import Passed
from healsplit_flwr.transport.codec import MalformedTensor, encode
from healsplit_flwr.transport.deposit import deposit
from healsplit_flwr.transport.stream import as_batch
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Record

RULES = BatchValidator((2,), 3, 4, Limits(samples=50))
SAMPLES = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 2)), min_size=1, max_size=20)


def send(deposits, pairs, name="a"):
    """Deposit (key, label) pairs, and return them with the keys whose smashed data crossed."""
    keys, labels = torch.tensor(pairs).T.contiguous()
    samples, crossed = Passed(Record(keys[:, None] * torch.ones(2), labels), keys), []
    delivery = DepositReceiver(RULES, deposits, name)

    def ask(batch):
        crossed.extend(
            torch.frombuffer(bytearray(batch.smashed.data), dtype=torch.float32)[::2].tolist()
            if batch.smashed.data
            else ()
        )
        return delivery.answer(batch)

    ask.post = ask
    deposit(ask, samples, parcel=3, wire_bits=32)
    delivery.finish()
    delivery.close()
    return samples, crossed


@given(SAMPLES, SAMPLES)
def test_the_holding_becomes_the_new_samples_and_only_new_ones_cross(old, new):
    send(deposits := {}, old)
    samples, crossed = send(deposits, new)
    assert torch.equal(deposits["a"].record.smashed, samples.record.smashed)
    assert torch.equal(deposits["a"].record.labels, samples.labels)
    assert crossed == [key for key, _ in new if key not in dict(old)]


def test_a_key_finds_no_other_clients_sample():
    send(deposits := {}, [(7, 0)])
    assert send(deposits, [(7, 0)], "b")[1] == [7]


def offer(**values):
    return pb.Batch(offer=pb.Offer(**values))


def listing(rows, label=0):
    return pb.Batch(keys=encode(torch.arange(rows) + 100), labels=encode(torch.full((rows,), label)))


@pytest.mark.parametrize(
    "batches",
    [
        [listing(2)],
        [offer(samples=51)],
        [offer(samples=2, draws=3)],
        [offer(samples=2), listing(3)],
        [offer(samples=2), listing(2, label=3)],
        [offer(samples=2), listing(2), listing(2)],
        [offer(samples=2), listing(2), as_batch(torch.zeros(1, 2), torch.zeros(1).long(), 32)],
        [offer(samples=2), listing(2), as_batch(torch.full((2, 2), torch.nan), torch.zeros(2).long(), 32)],
    ],
)
def test_a_bad_deposit_is_refused_and_the_old_holding_stays(batches):
    send(deposits := {}, [(7, 0)])
    delivery = DepositReceiver(RULES, deposits, "a")
    with pytest.raises(MalformedTensor):
        for batch in batches:
            delivery.answer(batch)
    assert delivery.finish() is None and deposits["a"].keys.tolist() == [7]
