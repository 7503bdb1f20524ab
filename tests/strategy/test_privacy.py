import pytest

from healsplit_flwr.config import load_settings
from healsplit_flwr.coordinator.plan import check_names
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.report.cautions import cautions
from healsplit_flwr.report.writing import write_report
from tests.helpers.local import LocalGrid, run_locally

SETTINGS = {"clients": 4, "rounds": 2, "samples-per-round": 64, "attack": "none", "evaluation-interval": 9}
WRAPPED = """
from flwr.serverapp import strategy as flower

class Mine(flower.DifferentialPrivacy{}Clipping):
    def __init__(self):
        super().__init__(flower.{}, {})
"""
FIXED, ADAPTIVE = "0.01, 5.0, 4", "0.01, 4"


@pytest.fixture
def wrapped(tmp_path):
    def write(kind, arguments, inner="FedAvg()"):
        (tmp_path / "mine.py").write_text(WRAPPED.format(kind, inner, arguments))
        return SETTINGS | {"strategy": f"{tmp_path}/mine.py:Mine"}

    return write


@pytest.mark.parametrize(
    ("kind", "arguments"), [("ServerSideFixed", FIXED), ("ServerSideAdaptive", ADAPTIVE)]
)
def test_the_noise_does_not_follow_from_the_settings(control, tmp_path, wrapped, kind, arguments):
    one, other = (run_locally(control, tmp_path / name, wrapped(kind, arguments)) for name in "ab")
    assert one.summary()["rounds_discarded"] == 0
    assert (one.path / "model.safetensors").read_bytes() != (other.path / "model.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("kind", "arguments", "inner", "message"),
    [
        ("ClientSideFixed", FIXED, "FedAvg()", "leaves clipping to the clients"),
        ("ClientSideAdaptive", ADAPTIVE, "FedAvg()", "leaves clipping to the clients"),
        ("ServerSideFixed", "0.01, 5.0, 40", "FedAvg()", "scaled to 40 clients"),
        ("ServerSideFixed", FIXED, "FedAvg(min_available_nodes=9)", "cannot train"),
        ("ServerSideFixed", FIXED, "Bulyan(num_malicious_nodes=1)", "cannot train"),
    ],
)
def test_a_wrapper_that_would_not_work_is_refused_at_once(wrapped, kind, arguments, inner, message):
    with pytest.raises(HealSplitError, match=message):
        check_names(load_settings(wrapped(kind, arguments, inner)))


def test_an_undefended_round_is_reported_or_refused(control, tmp_path):
    def two_fail_once(order, reply):
        return None if order.round == 2 and order.client in ("client-0", "client-1") else reply

    folder = run_locally(control, tmp_path / "told", SETTINGS, LocalGrid(tamper=two_fail_once))
    (caution,) = cautions(folder.summary())
    write_report(folder.path)
    assert "1 of 2 rounds were averaged undefended" in caution
    assert caution in (folder.path / "report/report.html").read_text()
    with pytest.raises(HealSplitError, match="quorum is 3"):
        run_locally(
            control, tmp_path / "strict", SETTINGS | {"min-clients": 3}, LocalGrid(tamper=two_fail_once)
        )


def test_a_failed_client_costs_a_private_run_only_its_own_round(control, tmp_path, wrapped):
    grid = LocalGrid(tamper=lambda order, reply: None if order.client == "client-0" else reply)
    folder = run_locally(control, tmp_path / "run", wrapped("ServerSideFixed", FIXED), grid)
    assert [line["outcome"] for line in folder.lines("verdicts.jsonl")] == [
        "failed",
        "kept",
        "kept",
        "kept",
    ] * 2
