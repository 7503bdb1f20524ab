"""The real thing: `flwr run`, a SuperLink, Ray and a main server, started by the command."""

import json
import re
import shutil
import signal
import sys
import threading
from pathlib import Path

import psutil
import pytest
from flwr.server.superlink.fleet.vce import vce_api

from healsplit_flwr.runtime.capacity import lift_thread_limit
from healsplit_flwr.runtime.workspace import private_environment
from tests.helpers.local import run_locally

ROOT = Path(__file__).parents[2]
COMMAND = Path(sys.executable).with_name("healsplit")
SETTINGS = {"clients": 5, "rounds": 2, "samples-per-round": 192}
FLAGS = [f"--{key}={value}" for key, value in SETTINGS.items()]


@pytest.mark.slow
def test_two_runs_at_once_one_finished_and_one_interrupted(launch, tmp_path, control):
    whole = launch(COMMAND, "run", *FLAGS, "--out", "whole")
    endless = launch(COMMAND, "run", *FLAGS, "--rounds=9999", "--strategy=fedavg", "--out", "endless")
    endless.await_round(tmp_path / "endless")
    running = endless.processes()
    titles = " ".join(word for process in running for word in process.info["cmdline"])
    assert all(part in titles for part in ("raylet", "ClientAppActor", "main_server.child"))
    peers = {entry.raddr.ip for process in running for entry in process.net_connections() if entry.raddr}
    assert peers and peers <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    endless.process.send_signal(signal.SIGINT)
    code, output = endless.finish()
    assert code == 130 and "--resume" in output and "Traceback" not in output and not endless.processes()

    code, output = whole.finish()
    assert code == 0 and not whole.processes(), output
    assert "Starting Flower SuperLink" in (tmp_path / "whole/flower.log").read_text()
    drawn = {path.name for path in (tmp_path / "whole/report").glob("*.svg")}
    assert {"accuracy.svg", "loss.svg", "verdicts.svg"} <= drawn
    assert "Traceback" not in (tmp_path / "whole/flower.log").read_text()
    summary = json.loads((tmp_path / "whole/summary.json").read_text())
    assert summary["rounds"] == 2 and summary["substitutes"]["trained_on"] > 0
    assert summary["clients"]["attackers"][0] in output and "INFO" not in output
    in_process = run_locally(control, tmp_path / "local", SETTINGS)
    assert (tmp_path / "whole/model.safetensors").read_bytes() == (
        in_process.path / "model.safetensors"
    ).read_bytes()


@pytest.mark.slow
def test_a_simulations_ray_answers_nobody_who_lacks_its_token(launch, tmp_path):
    endless = launch(COMMAND, "run", *FLAGS, "--rounds=9999", "--strategy=fedavg", "--out", "endless")
    endless.await_round(tmp_path / "endless")
    (raylet,) = (own for own in endless.processes() if own.name() == "raylet")
    address = re.findall(r"--gcs-address=(127\.0\.0\.1:\d+)", " ".join(raylet.cmdline()))[0]
    ask = f"import ray; print(len(ray._raylet.GcsClient({address!r}).get_all_node_info()), 'node')"
    (tmp_path / "other").mkdir()
    stranger = private_environment(tmp_path / "other") | {"RAY_py_gcs_connect_timeout_s": "2"}
    code, output = launch(sys.executable, "-c", ask, environment=stranger).finish()
    assert code and "token" in output, output
    token = {name: value for name, value in raylet.environ().items() if name.startswith("RAY_AUTH")}
    assert "1 node" in launch(sys.executable, "-c", ask, environment=stranger | token).finish()[1]


@pytest.mark.slow
def test_a_run_that_fails_inside_flower_exits_with_its_cause(launch, tmp_path):
    source = "from flwr.serverapp.strategy import FedAvg\n"
    source += "class Mine(FedAvg):\n    def aggregate_train(*_): 1 / 0\n"
    (tmp_path / "mine.py").write_text(source)
    failing = launch(COMMAND, "run", *FLAGS, "--strategy=mine:Mine")
    code, output = failing.finish()
    assert code == 1 and "mine:Mine failed in aggregate_train: ZeroDivisionError" in output
    assert not failing.processes()


def test_flower_and_ray_get_a_home_that_keeps_them_on_this_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "1")
    environment = private_environment(tmp_path)
    assert Path(environment["HOME"], "ray_bootstrap_config.yaml").read_text().strip() == "{}"
    assert environment["FLWR_TELEMETRY_ENABLED"] == "0" and "HTTPS_PROXY" not in environment


def test_the_home_of_a_plain_flwr_run_is_removed_though_a_report_was_drawn(launch):
    script = '. simulations/env.sh && python -c "import matplotlib.font_manager" && echo "$HOME"'
    environment = {"PATH": f"{COMMAND.parent}:/usr/bin:/bin"}
    code, output = launch("sh", "-c", script, folder=ROOT, environment=environment).finish()
    home = Path(output.splitlines()[-1])
    assert code == 0 and home.parent == Path("/tmp") and not home.exists(), output


@pytest.mark.slow
def test_plain_flwr_run_as_the_readme_shows_it(launch, tmp_path):
    (line,) = re.findall(r"^\(\. simulations/env\.sh.*$", (ROOT / "README.md").read_text(), re.M)
    checkout = tmp_path / "checkout"
    aside = shutil.ignore_patterns(".venv", ".git", "runs", ".*_cache")
    shutil.copytree(ROOT, checkout, ignore=lambda at, names: aside(at, names) if Path(at) == ROOT else ())
    (checkout / ".venv").symlink_to(Path(sys.executable).parents[1])
    plain = launch("sh", "-c", line, folder=checkout)
    _, output = plain.finish()
    summaries = checkout.glob("runs/*/summary.json")
    assert [json.loads(summary.read_text())["rounds"] for summary in summaries] == [3], output
    psutil.wait_procs(plain.processes(), timeout=60)
    assert not plain.processes()


def test_the_private_home_leads_to_a_clusters_token(tmp_path, monkeypatch):
    (tmp_path / "own/.ray").mkdir(parents=True)
    (tmp_path / "own/.ray/auth_token").write_text("secret")
    (tmp_path / "private").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "own"))
    assert Path(private_environment(tmp_path / "private")["HOME"], ".ray/auth_token").read_text() == "secret"


def test_flowers_engine_can_feed_more_workers_than_a_default_pool(monkeypatch):
    monkeypatch.setattr(vce_api, "ThreadPoolExecutor", vce_api.ThreadPoolExecutor)
    lift_thread_limit()
    together = threading.Barrier(50, timeout=60)
    with vce_api.ThreadPoolExecutor() as pool:
        assert sorted(pool.map(lambda _: together.wait(), range(50))) == list(range(50))


@pytest.mark.parametrize("place", ["~/models", "$HOME/models", "models"])
def test_pretrained_models_are_found_from_the_private_home(tmp_path, monkeypatch, place):
    for folder in ("own", "private"):
        (tmp_path / folder).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "own"))
    monkeypatch.setenv("HF_HOME", place)
    monkeypatch.chdir(tmp_path / "own")
    assert private_environment(tmp_path / "private")["HF_HOME"] == str(tmp_path / "own/models")
