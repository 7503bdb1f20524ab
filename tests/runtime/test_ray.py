"""Ray beyond the private one-machine instance."""

import sys
import tempfile
from pathlib import Path

import pytest

from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.runtime.workspace import private_environment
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


def test_a_cluster_of_two_nodes_gives_the_result_of_one(launch, tmp_path, control):
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        cluster = launch(sys.executable, "-c", TWO_NODES, environment=private_environment(Path(home)))
        address = next(line.split()[1] for line in cluster.process.stdout if line.startswith("address"))
        code, output = launch(COMMAND, "run", *FLAGS, f"--set=ray.address={address}", "--out=two").finish()
    assert code == 0, output
    assert cluster.process.poll() is None
    two, one = RunFolder(tmp_path / "two"), run_locally(control, tmp_path / "one", SETTINGS)
    assert max(line["work"]["hosts"] for line in two.lines("metrics.jsonl")) == 2
    assert (two.path / "model.safetensors").read_bytes() == (one.path / "model.safetensors").read_bytes()


def test_a_dead_worker_ends_the_run_with_its_cause(launch, tmp_path):
    run = launch(COMMAND, "run", *FLAGS, "--rounds=500", "--strategy=fedavg", "--out=run")
    run.await_round(tmp_path / "run")
    next(p for p in run.processes() if "ClientAppActor" in " ".join(p.info["cmdline"])).kill()
    code, output = run.finish()
    assert code == 1 and "worker died" in output and "--resume" in output
    assert {line["outcome"] for line in RunFolder(tmp_path / "run").lines("verdicts.jsonl")} == {"kept"}
