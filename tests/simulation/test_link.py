import socket
import threading
import time
from contextlib import contextmanager, suppress

import numpy as np
import pytest

from healsplit_flwr.config import Settings, load_settings
from healsplit_flwr.config.settings import Link
from healsplit_flwr.coordinator.plan import plan_simulation
from healsplit_flwr.coordinator.windows import window_for
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.preflight.plans import check_deployment
from healsplit_flwr.runtime.capacity import federation_config
from healsplit_flwr.simulation.clients import SimulatedRoster
from healsplit_flwr.simulation.relay import relayed
from healsplit_flwr.simulation.runs import simulate
from healsplit_flwr.strategy import Federation
from healsplit_flwr.transport.channel import Endpoint
from tests.helpers.local import LocalGrid, run_locally

SMALL = {"clients": 3, "rounds": 2, "samples-per-round": 288, "attack": "lp", "malicious-ratio": 0.34}
SMALL |= {"strategy": "healsplit-resample", "evaluation": "federated"}


@contextmanager
def both_ends(link):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        relayed(f"127.0.0.1:{listener.getsockname()[1]}", link) as address,
        socket.create_connection(address.split(":")) as near,
        listener.accept()[0] as far,
    ):
        yield near, far


def test_bytes_arrive_whole_and_no_sooner_than_the_link_allows():
    data = np.random.default_rng(0).bytes(250_000)
    with both_ends(Link(round_trip_ms=200, mbit_per_second=10)) as (near, far):
        started = time.monotonic()
        sender = threading.Thread(target=lambda: (far.sendall(data), far.shutdown(socket.SHUT_WR)))
        sender.start()
        assert near.makefile("rb").read() == data
        assert time.monotonic() - started >= 0.1 + 0.2
        sender.join()


def test_the_relay_holds_little_for_a_peer_that_stops_reading():
    with both_ends(Link(round_trip_ms=1)) as (near, _):
        near.settimeout(1)
        sent = 0
        with suppress(TimeoutError):
            while sent < 2**29:
                sent += near.send(bytes(2**20))
    assert sent < 2**27


def test_a_site_measures_its_link(control):
    with relayed(control.endpoint.address, Link(round_trip_ms=30)) as address:
        assert Endpoint(address).round_trip_ms() >= 30


@pytest.mark.slow
def test_the_result_follows_the_window_and_not_the_link(control, tmp_path):
    def model(name, **changes):
        folder = run_locally(control, tmp_path / name, SMALL | changes)
        return (folder.path / "model.safetensors").read_bytes(), folder

    far, folder = model("far", link={"round-trip-ms": 20}, rounds=1)
    assert folder.summary()["windows"] == {f"client-{number}": 3 for number in range(3)}
    assert far == model("near", window=3, rounds=1)[0] != model("single", rounds=1)[0]

    # The stored windows hold, though the link has changed.
    file = folder.path / "settings.toml"
    file.write_text(file.read_text().replace("round-trip-ms = 20", "round-trip-ms = 0"))
    folder.extend(2)
    simulate(LocalGrid(), folder, control)
    assert (folder.path / "model.safetensors").read_bytes() == model("whole", window=3)[0]


@pytest.mark.parametrize(
    ("milliseconds", "changes", "window"),
    [
        (0.5, {}, 1),
        (50, {}, 5),
        (50, {"batch-size": 128}, 2),
        (50, {"model": "resnet18"}, 2),
        (50, {"window": 1}, 1),
        (150, {"link.mbit-per-second": 100}, 14),
        (150, {"link.mbit-per-second": 2}, 4),
        (150, {"samples-per-round": 512}, 5),
        (2000, {}, 32),
    ],
)
def test_the_default_window_just_fills_the_link(milliseconds, changes, window):
    plan = plan_simulation(load_settings(changes))
    assert window_for(milliseconds, plan.settings, plan.halves) == window


def test_near_and_far_sites_learn_at_one_rate():
    roster = SimulatedRoster(["near", "far", "further"])
    federation = Federation(
        Settings(learning_rate=0.1), None, None, None, roster, windows={"far": 20, "further": 32}
    )
    assert federation.client_settings(1).learning_rate == 0.025
    assert [federation.window(name) for name in roster.names] == [1, 20, 32]


def test_a_deployment_refuses_a_simulated_link_and_a_missing_gpu(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    for changes, message in (({"link.round-trip-ms": 5}, "real links"), ({"device": "cuda"}, "no GPU")):
        with pytest.raises(HealSplitError, match=message):
            check_deployment(load_settings(changes, {"attack": "none"}), ["a", "b", "c"])


@pytest.mark.parametrize("clients", [1, 3, 5, 10, 20, 100])
def test_a_share_of_a_gpu_admits_as_many_clients_as_it_should(clients):
    config = federation_config(Settings(ray={"gpu-fraction": 1 / clients}), gpu=True)
    assert int(1 / float(np.float32(config.rpartition("=")[2]))) == clients  # As Flower counts them.


def test_clients_that_reserve_no_gpu_do_not_insist_on_one():
    settings = Settings(device="cuda", ray={"gpu-fraction": 0})
    assert (settings.for_clients().device, settings.for_main_server().device) == ("auto", "cuda")
