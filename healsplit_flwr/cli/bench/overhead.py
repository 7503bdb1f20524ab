"""What this package adds to the time that Flower takes by itself."""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean
from typing import Any

import tomli_w

from healsplit_flwr.cli.bench.playing import ratios, spread
from healsplit_flwr.config import Settings
from healsplit_flwr.config.hosts import CoordinatorFile, read_sites
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.report.terminal import console
from healsplit_flwr.runs.folder import METRICS, VERDICTS, RunFolder
from healsplit_flwr.runtime.capacity import node_count
from healsplit_flwr.runtime.flower import flwr_run

_BARE = "healsplit_flwr.simulation.benchmark.bare"
_TWICE = """
import sys, time
import healsplit_flwr

seconds = []
for out in sys.argv[2:]:
    started = time.perf_counter()
    healsplit_flwr.run(sys.argv[1], out=out, progress=False)
    seconds.append(time.perf_counter() - started)
print("", *seconds)
"""


def start_up(settings: Settings, repeats: int, path: Path) -> dict[str, Any]:
    """Each run is a new command, which pays for its own imports."""
    own, bare = [], []
    for repeat in range(repeats):
        started = time.time()
        own.append((_run(settings, path / f"run-{repeat}").path / METRICS).stat().st_mtime - started)
        started = time.time()
        bare.append(_bare(settings, node_count(settings), settings.rounds, path)[-1] - started)
    return {"start_up": _compared("Start-up to the end of a first small round", own, bare)}


def whole_run(settings: Settings, repeats: int, path: Path) -> dict[str, Any]:
    """The bare app has a node for each client that trained, and its time holds no start of Python."""
    own, bare = [], []
    for repeat in range(repeats):
        started = time.perf_counter()
        folder = _run(settings, path / f"run-{repeat}")
        own.append(time.perf_counter() - started)
        alike = settings.only(Settings, clients=len({line["client"] for line in folder.lines(VERDICTS)}))
        started = time.perf_counter()
        _bare(alike, node_count(alike), len(folder.lines(METRICS)), path)
        bare.append(time.perf_counter() - started)
    return {"whole_run": _compared("A whole run, from start to exit", own, bare)}


def second_run(settings: Settings, repeats: int, path: Path) -> dict[str, Any]:
    """Each pair is played by a new Python process."""
    first, second = [], []
    for repeat in range(repeats):
        out = path / f"pair-{repeat}"
        *_, one, two = _python(_TWICE, str(_config(settings, out)), str(out / "1"), str(out / "2")).split()
        first.append(float(one))
        second.append(float(two))
    seconds = f"{spread(second, 1)} s; the first: {spread(first, 1)} s"
    console().print(f"A second run in one process: {seconds}; ratio {spread(ratios(second, first))}")
    return {"second_run": {"first": first, "second": second}}


def deployed_round(settings: Settings, repeats: int, path: Path, deployment: Path) -> dict[str, Any]:
    coordinator, own, bare = CoordinatorFile.read(deployment), [], []
    for repeat in range(repeats):
        lines = _run(settings, path / f"run-{repeat}", "--deployment", str(deployment)).lines(METRICS)
        own.append(mean(line["seconds"]["total"] - line["seconds"]["evaluation"] for line in lines))
        times = _bare(coordinator, len(read_sites(coordinator)), settings.rounds, path)
        bare.append((times[-1] - times[0]) / settings.rounds)
    return {"deployed_round": _compared("A small deployed round", own, bare)}


def _run(settings: Settings, out: Path, *flags: str) -> RunFolder:
    command = "from healsplit_flwr.cli import main; main()"
    _python(command, "run", *flags, f"--config={_config(settings, out)}", f"--out={out}")
    return RunFolder.open(out)


def _config(settings: Settings, out: Path) -> Path:
    out.parent.mkdir(parents=True, exist_ok=True)
    (config := out.with_suffix(".toml")).write_text(tomli_w.dumps(settings.model_dump()))
    return config


def _python(program: str, *arguments: str) -> str:
    done = subprocess.run([sys.executable, "-P", "-c", program, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise HealSplitError(done.stderr.rpartition("Error: ")[2].strip())
    return done.stdout


def _bare(target: Settings | CoordinatorFile, nodes: int, rounds: int, path: Path) -> list[float]:
    """When its first round began, and when each ended."""
    file, log = path.resolve() / "bare.json", path / "bare.log"
    file.unlink(missing_ok=True)
    config = {"file": str(file), "nodes": str(nodes), "rounds": str(rounds)}
    flwr_run(config, target, log=log, tick=lambda: None, apps=(f"{_BARE}:server", f"{_BARE}:client"))
    if not file.exists():
        raise HealSplitError(f"The bare Flower app did not finish. Its log is {log}.")
    return list(json.loads(file.read_text()))


def _compared(title: str, own: list[float], bare: list[float]) -> dict[str, list[float]]:
    seconds = f"{spread(own, 1)} s; a bare Flower app's: {spread(bare, 1)} s"
    console().print(f"{title}: {seconds}; ratio {spread(ratios(own, bare))}")
    return {"healsplit": own, "bare": bare}
