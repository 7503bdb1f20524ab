"""Ray beyond the private one-machine instance."""

import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.runtime.workspace import private_environment
from tests.helpers.cluster import ON_CLUSTER, ray_cluster
from tests.helpers.hosts import can_isolate, events, wait_for
from tests.helpers.local import run_locally

pytestmark = pytest.mark.slow

COMMAND = Path(sys.executable).with_name("healsplit")
SETTINGS = {"clients": 6, "rounds": 3, "samples-per-round": 128}
FLAGS = [f"--{key}={value}" for key, value in SETTINGS.items()]
TWO_NODES = """
import time
from ray.cluster_utils import Cluster
cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
cluster.add_node(num_cpus=1)
print("address", cluster.address, flush=True)
time.sleep(3000)
"""


def model_in(folder):
    return (folder / "model.safetensors").read_bytes()


def actors_of(run):
    return [p for p in run.processes() if "StationActor" in " ".join(p.info["cmdline"])]


def ports_of(process):
    with suppress(psutil.NoSuchProcess):
        return [socket.laddr.port for socket in process.net_connections() if socket.status == "LISTEN"]
    return []


def test_a_cluster_of_two_nodes_gives_the_result_of_one(launch, tmp_path, control):
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        cluster = launch(sys.executable, "-c", TWO_NODES, environment=private_environment(Path(home)))
        address = next(line.split()[1] for line in cluster.process.stdout if line.startswith("address"))
        code, output = launch(COMMAND, "run", *FLAGS, f"--set=ray.address={address}", "--out=two").finish()
    assert code == 0, output
    assert cluster.process.poll() is None
    two, one = RunFolder(tmp_path / "two"), run_locally(control, tmp_path / "one", SETTINGS)
    assert max(line["work"]["hosts"] for line in two.lines("metrics.jsonl")) == 2
    assert model_in(two.path) == model_in(one.path)


@pytest.mark.parametrize("holders", [0, 1, 2, 4])
def test_any_number_of_actors_gives_the_model_of_none(launch, tmp_path, control, holders):
    run = launch(COMMAND, "run", *FLAGS, "--set=findings=off", f"--set=ray.holders={holders}", "--out=ray")
    run.await_round(tmp_path / "ray")
    assert len(actors_of(run)) == holders
    (listening,) = events(tmp_path / "ray/main-server.log", "listening")
    (server,) = (p for p in run.processes() if listening["port"] in ports_of(p))
    assert any("_raylet" in part.path for part in server.memory_maps()) == bool(holders)
    code, output = run.finish()
    assert code == 0, output
    assert model_in(tmp_path / "ray") == model_in(run_locally(control, tmp_path / "one", SETTINGS).path)


def test_a_killed_actor_costs_one_repeated_round(launch, tmp_path, control):
    run = launch(COMMAND, "run", *FLAGS, "--set=findings=off", "--set=ray.holders=2", "--out=ray")
    log = tmp_path / "ray/main-server.log"
    run.await_round(tmp_path / "ray")
    wait_for(lambda: len(events(log, "round opened")) > 1, "the second round", pause=0.02)
    actors_of(run)[0].kill()
    code, output = run.finish()
    assert code == 0, output
    played = [line["round"] for line in events(log, "round opened")]
    assert len(played) == 4 and set(played) == {1, 2, 3}
    assert model_in(tmp_path / "ray") == model_in(run_locally(control, tmp_path / "one", SETTINGS).path)
    assert not run.processes()


@pytest.mark.skipif(not can_isolate(), reason="needs root and iproute2")
def test_the_benchmark_finds_the_work_on_the_other_machines(tmp_path):
    with ray_cluster(2) as (head, *_):
        small = "--model cnn --clients 6 --samples-per-round 512 --repeats 1"
        output = head.run(f"healsplit bench --measure holders {small} {ON_CLUSTER} --out {tmp_path}/bench")
    (started,) = events(tmp_path / "bench/main-server.log", "holders started")
    assert sorted(address.split(":")[0] for address in started["addresses"]) == ["192.0.2.2", "192.0.2.3"]
    (shares,) = json.loads((tmp_path / "bench/bench.json").read_text())["shares"]
    assert 0 < shares["% of them at the main server"] < 50 and "Projected" in output
    assert 0 < shares["% of them to or from the main server"] < 90


def test_a_dead_worker_ends_the_run_with_its_cause(launch, tmp_path):
    run = launch(COMMAND, "run", *FLAGS, "--rounds=500", "--strategy=fedavg", "--out=run")
    run.await_round(tmp_path / "run")
    next(p for p in run.processes() if "ClientAppActor" in " ".join(p.info["cmdline"])).kill()
    code, output = run.finish()
    assert code == 1 and "worker died" in output and "--resume" in output
    assert {line["outcome"] for line in RunFolder(tmp_path / "run").lines("verdicts.jsonl")} == {"kept"}
