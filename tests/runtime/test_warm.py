"""Runs that follow one another in one Python process, with the real Flower."""

import os
import sys
from functools import lru_cache

import numpy as np
import pandas as pd
import psutil
import pytest

from healsplit_flwr.config import Settings
from healsplit_flwr.runtime import turns, warm
from healsplit_flwr.site import client
from tests.helpers.local import run_locally

pytestmark = pytest.mark.skipif(not warm.FORKS, reason="Only Linux keeps a runtime.")
TINY = {"dataset": "table", "clients": 3, "rounds": 2, "attack": "none"}
START = f"""
import os, shutil, signal, time
import healsplit_flwr, psutil
from healsplit_flwr.runtime import warm

def run(out, **more):
    healsplit_flwr.run(data_dir="rows.csv", out=out, progress=False, **{TINY} | more)
    print(out, *(child.pid for child in psutil.Process().children()), flush=True)
"""


def table(path, seed):
    values = np.random.default_rng(seed).normal(size=(200, 3))
    pd.DataFrame(values, columns=[*"abc"]).assign(label=np.where(values[:, 0] > 0, "y", "n")).to_csv(
        path, index=False
    )


def play(launch, tmp_path, script):
    """The supervisors that were left after each run."""
    table(tmp_path / "rows.csv", 0)
    started = launch(sys.executable, "-c", START + script)
    code, output = started.finish()
    psutil.wait_procs(started.processes(), timeout=60 * (code < 0))
    assert code <= 0 and not started.processes(), output
    return {name: rest for name, *rest in map(str.split, filter(str.strip, output.splitlines()))}


@pytest.mark.slow
def test_a_second_run_reuses_the_processes_reads_its_data_anew_and_none_outlives_a_kill(
    launch, tmp_path, control
):
    table(tmp_path / "other.csv", 1)
    script = "run('first')\nshutil.copy('other.csv', 'rows.csv')\nrun('second')\nos.kill(os.getpid(), 9)"
    left = play(launch, tmp_path, script)
    assert left["first"] == left["second"] != []
    assert "Round 2" in (log := (tmp_path / "second/flower.log").read_text()) and "/first" not in log
    run_locally(control, tmp_path / "cold", TINY | {"data-dir": str(tmp_path / "rows.csv")})
    first, second, cold = (
        (tmp_path / out / "model.safetensors").read_bytes() for out in ("first", "second", "cold")
    )
    assert first != second == cold


@pytest.mark.slow
def test_a_runtime_that_lost_a_worker_is_replaced_and_an_idle_one_ends(launch, tmp_path):
    script = """
run('first', rounds=1)
worker = next(p for p in psutil.Process().children(True) if "ClientAppActor" in " ".join(p.cmdline()))
worker.kill()
worker.wait()
warm.IDLE_SECONDS = 3
run('second', rounds=1)
assert not psutil.wait_procs(psutil.Process().children(True), timeout=120)[1]
"""
    left = play(launch, tmp_path, script)
    assert left["first"] != left["second"]


def test_runs_share_processes_only_under_the_same_conditions_and_without_plugins(tmp_path, monkeypatch):
    seen = [warm._conditions(Settings())]
    assert seen == [warm._conditions(Settings(seed=5, rounds=7, strategy="fedavg"))] != [None]
    seen.append(warm._conditions(Settings(ray={"workers": 1})))
    monkeypatch.setenv("HEALSPLIT_CACHE", str(tmp_path))
    seen.append(warm._conditions(Settings()))
    monkeypatch.chdir(tmp_path)
    seen.append(warm._conditions(Settings()))
    before = os.umask(0o057)
    seen.append(warm._conditions(Settings()))
    os.umask(before)
    assert all(seen.count(one) == 1 for one in seen)
    for own in ({"model": "a.py:b"}, {"attack": "lp+a:B"}, {"device": "auto"}, {"ray": {"address": "auto"}}):
        assert warm._conditions(Settings(**own)) is None


def test_a_worker_forgets_what_it_has_cached_when_another_run_begins(tmp_path, monkeypatch):
    monkeypatch.setenv(turns.TURN_VARIABLE, str(turn := tmp_path / "turn"))
    monkeypatch.setattr(client, "_built", built := lru_cache(lambda: object()))
    results = []
    for run in "aab":
        turn.write_text(run)
        turns.follow_turn()
        results.append(built())
    assert results[0] is results[1] is not results[2]
