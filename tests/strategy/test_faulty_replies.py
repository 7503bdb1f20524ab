"""A bad client loses its round, never the run."""

import numpy as np
import pytest
from flwr.app import Array, Error
from flwr.app.message.message import make_message
from flwr.common.constant import ErrorCode

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.store import load_model
from healsplit_flwr.strategy.registry import STRATEGIES
from tests.helpers.local import LocalGrid, run_locally

WEIGHT = "bottleneck.weight"


def arrays(change):
    def tamper(reply):
        record = reply.content["arrays"]
        record[WEIGHT] = change(record[WEIGHT].numpy())

    return tamper


def claim(reply):
    reply.content["metrics"]["num-examples"] = 10**9


FAULTS = {
    "client-00": (arrays(lambda w: Array(w * np.nan)), "NaN"),
    "client-01": (arrays(lambda w: Array(w + np.inf)), "infinity"),
    "client-02": (arrays(lambda w: Array(w[:1])), "shape"),
    "client-03": (lambda reply: reply.content["arrays"].pop(WEIGHT), "missing"),
    "client-04": (claim, "claims 1000000000 samples"),
    "client-05": (
        arrays(lambda w: Array("float32", w.shape, "numpy.ndarray", b"\x80\x04pickle")),
        "cannot be read",
    ),
    "client-06": (lambda reply: reply.content.pop("metrics"), "cannot be read"),
}
SETTINGS = {"clients": 14, "rounds": 1, "samples-per-round": 8, "attack": "none", "validation-ratio": 0}


def faulty(order, reply):
    if order.client in FAULTS and order.round == 1:
        FAULTS[order.client][0](reply)
    return reply


ON_ANY_MODEL = [name for name in STRATEGIES if name != "linear"]


@pytest.mark.parametrize(
    "strategy", [*ON_ANY_MODEL, "flwr.serverapp.strategy:FedAvg", "flwr.serverapp.strategy:FedMedian"]
)
def test_each_fault_costs_one_client_its_round_under_every_strategy(control, tmp_path, strategy):
    folder = run_locally(control, tmp_path, SETTINGS | {"strategy": strategy}, LocalGrid(tamper=faulty))
    failed = {
        line["client"]: line["reason"]
        for line in folder.lines("verdicts.jsonl")
        if line["outcome"] == "failed"
    }
    assert failed.keys() == FAULTS.keys()
    assert all(cause in failed[name] for name, (_, cause) in FAULTS.items())
    assert folder.lines("metrics.jsonl")[0]["samples"] == 7 * 8
    assert "model_discarded" not in folder.lines("metrics.jsonl")[0]
    halves, _ = load_model(tmp_path / "model.safetensors")
    assert all(value.isfinite().all() for value in halves.client.state_dict().values())


@pytest.mark.parametrize("code", [None, ErrorCode.MESSAGE_UNAVAILABLE, ErrorCode.REPLY_MESSAGE_UNAVAILABLE])
def test_a_silent_client_is_back_in_the_next_round(control, tmp_path, code):
    def silence(order, reply):
        if (order.client, order.round) != ("client-1", 1):
            return reply
        return code and make_message(reply.metadata, error=Error(code, "It may have expired."))

    grid = LocalGrid(tamper=silence)
    folder = run_locally(control, tmp_path, SETTINGS | {"clients": 4, "rounds": 2}, grid)
    lines = [line for line in folder.lines("verdicts.jsonl") if line["client"] == "client-1"]
    assert [line["outcome"] for line in lines] == ["failed", "kept"] and "deadline" in lines[0]["reason"]


def test_a_round_without_a_quorum_is_tried_again_and_then_ends_the_run(control, tmp_path):
    asked = []
    grid = LocalGrid(
        tamper=lambda order, reply: asked.append(order.round) or (reply if order.round == 1 else None)
    )
    with pytest.raises(HealSplitError, match="Round 2 missed its quorum 3 times"):
        run_locally(control, tmp_path, SETTINGS | {"clients": 3, "rounds": 2}, grid)
    assert asked == [1] * 3 + [2] * 9
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["round-000001.checkpoint"]


@pytest.mark.parametrize("attack", ["wp", "sp", "dp"])
def test_an_attack_of_absurd_strength_does_not_end_an_undefended_run(control, tmp_path, attack):
    settings = {"clients": 5, "rounds": 3, "strategy": "fedavg", "attack": attack, "attack-scale": 1e10}
    folder = run_locally(control, tmp_path, SETTINGS | settings)
    assert folder.summary()["rounds"] == 3 and folder.summary()["clients"]["honest_suspected"] == 0
