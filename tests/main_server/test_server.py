"""`healsplit-main-server` as a service: its default limits, its health, its stop and where it listens."""

import json
import signal
import subprocess
import sys
from contextlib import closing

import pytest
import torch

from healsplit_flwr.config import Settings
from healsplit_flwr.main_server.server import is_loopback
from healsplit_flwr.types import Task
from tests.helpers.hosts import Host, IsolatedHost, can_isolate, events, wait_for
from tests.helpers.hosts_main_server import SETTINGS, SITES, TASK, batch, running_main_server
from tests.helpers.streams import open_stream

WIDE_CUT = """\
from torch import nn

def build():
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 3))
    return nn.Conv2d(3, 64, 2, stride=2), head
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_main_server(tmp_path_factory.mktemp("service")) as server:
        yield server


def check(server):
    command = f"healsplit-main-server bundles/main-server/main-server.toml --check {server.address}"
    return server.host.attempt(command)


def test_the_default_limits_admit_a_batch_of_224_pixel_images_at_the_widest_cut(server):
    (server.host.home / "wide.py").write_text(WIDE_CUT)
    settings = Settings(model=f"{server.host.home}/wide.py:build", bottleneck=0).for_main_server()
    server.control.start_run(settings, Task(TASK.classes, 3, 224, mean=(0.0,) * 3, std=(1.0,) * 3))
    token = server.control.open_round(1, SITES)["basel"]
    smashed = torch.ones(32, 64, 112, 112)
    with open_stream(server.endpoint("basel"), client="basel", token=token) as exchange:
        gradient = exchange(smashed, torch.zeros(32, dtype=torch.int64))
    assert gradient.shape == smashed.shape and gradient.any()
    assert server.control.close_round()["basel"].failure == ""


def test_a_second_server_on_the_same_port_says_so(server):
    status, output = server.host.attempt("bundles/main-server/start.sh")
    assert status == 1 and f"Cannot listen on {server.address}" in json.loads(output)["event"]


def test_the_health_check_needs_no_torch():
    probe = "import sys, main_server.app; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", probe]).returncode == 0


def test_sigterm_lets_an_open_stream_finish_and_fails_the_health_check(server):
    """This stops the module's server."""
    assert check(server) == (0, "SERVING\n")
    server.control.start_run(SETTINGS, TASK)
    stream = server.stream("basel", server.control.open_round(1, SITES)["basel"])
    assert stream.send(batch())
    server.process.send_signal(signal.SIGTERM)
    wait_for(lambda: events(server.log, "stopping"), "the stop", pause=0.05)
    assert stream.send(batch()) and stream.finish()[0] == "OK"
    assert server.process.wait() == 0
    lines = [json.loads(line) for line in server.log.read_text().splitlines()]
    assert [line["event"] for line in lines[-3:]] == ["stopping", "stream ended", "stopped"]
    status, output = check(server)
    assert status == 1 and "cannot be reached" in output


@pytest.mark.parametrize("address", ["127.0.0.1:1", "127.9.9.9:1", "[::1]:1", "localhost:1"])
def test_loopback_addresses(address):
    assert is_loopback(address)


@pytest.mark.parametrize("address", ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "localhost.example.org:1", ":1"])
def test_other_addresses(address):
    assert not is_loopback(address)


def plaintext_file(host, *lines):
    (host.home / "secret").write_text("0123456789abcdef")
    common = ['listen = "0.0.0.0:9500"', 'credential-file = "secret"', 'seed-file = "secret"']
    (host.home / "plain.toml").write_text("\n".join([*common, *lines]))


def test_without_tls_it_refuses_to_leave_loopback(tmp_path):
    with closing(IsolatedHost(tmp_path) if can_isolate() else Host(tmp_path)) as host:
        plaintext_file(host)
        status, output = host.attempt("healsplit-main-server plain.toml")
    assert status == 1 and "loopback only" in output and "allow-plaintext" in output


@pytest.mark.slow
@pytest.mark.skipif(not can_isolate(), reason="needs root and iproute2")
def test_without_tls_it_leaves_loopback_when_told_to(tmp_path):
    with closing(IsolatedHost(tmp_path)) as host:
        plaintext_file(host, "allow-plaintext = true")
        host.start("healsplit-main-server plain.toml", "log")
        (line,) = wait_for(lambda: events(tmp_path / "log", "listening"), "the main server")
        assert (line["address"], line["tls"]) == ("0.0.0.0:9500", False)
        assert host.run("healsplit-main-server plain.toml --check 127.0.0.1:9500") == "SERVING\n"
