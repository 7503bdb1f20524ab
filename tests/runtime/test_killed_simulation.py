"""`kill -9` of a real `healsplit run` in mid-round."""

from contextlib import closing

import psutil
import pytest

from healsplit_flwr.runs.folder import METRICS, VERDICTS, RunFolder
from tests.helpers.hosts import PATIENCE, Host, events, wait_for

CLIENTS, ROUNDS = 5, 4
RUN = f"healsplit run --clients {CLIENTS} --rounds {ROUNDS} --samples-per-round 192"


def outcome(folder):
    verdicts = [line | {"time": None} for line in folder.lines(VERDICTS)]
    return (folder.path / "model.safetensors").read_bytes(), verdicts


@pytest.mark.slow
def test_a_killed_and_resumed_simulation_ends_with_the_weights_of_an_uninterrupted_one(tmp_path):
    killed, whole = RunFolder(tmp_path / "killed"), RunFolder(tmp_path / "whole")
    with closing(Host(tmp_path)) as host:
        command = host.start(f"exec {RUN} --out killed", "killed.log")

        def in_round_two():
            assert command.poll() is None, (tmp_path / "killed.log").read_text()
            return len(events(killed.path / "main-server.log", "stream opened")) > CLIENTS

        wait_for(in_round_two, "the second round", pause=0.02)
        descendants = psutil.Process(command.pid).children(recursive=True)
        command.kill()
        assert not psutil.wait_procs(descendants, timeout=PATIENCE)[1]
        committed = killed.lines(METRICS)
        assert 1 <= len(committed) < ROUNDS and committed[0]["substitutes"]["trained_on"]

        print(host.run("healsplit run --resume killed"))
        host.run(f"{RUN} --out whole")
    assert killed.lines(METRICS)[: len(committed)] == committed
    assert outcome(killed) == outcome(whole)
