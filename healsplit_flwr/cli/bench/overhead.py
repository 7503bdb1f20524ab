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
from healsplit_flwr.runs.folder import METRICS, RunFolder
from healsplit_flwr.runtime.capacity import node_count
from healsplit_flwr.runtime.flower import flwr_run

_BARE = "healsplit_flwr.simulation.benchmark.bare"


def start_up(settings: Settings, repeats: int, path: Path) -> dict[str, Any]:
    """Each run is a new command, which pays for its own imports."""
    own, bare = [], []
    for repeat in range(repeats):
        started = time.time()
        own.append((_run(settings, path / f"run-{repeat}").path / METRICS).stat().st_mtime - started)
        started = time.time()
        bare.append(_bare(settings, node_count(settings), settings.rounds, path)[-1] - started)
    return {"start_up": _compared("Start-up to the end of a first small round", own, bare)}


def deployed_round(settings: Settings, repeats: int, path: Path, deployment: Path) -> dict[str, Any]:
    coordinator, own, bare = CoordinatorFile.read(deployment), [], []
    for repeat in range(repeats):
        lines = _run(settings, path / f"run-{repeat}", "--deployment", str(deployment)).lines(METRICS)
        own.append(mean(line["seconds"]["total"] - line["seconds"]["evaluation"] for line in lines))
        times = _bare(coordinator, len(read_sites(coordinator)), settings.rounds, path)
        bare.append((times[-1] - times[0]) / settings.rounds)
    return {"deployed_round": _compared("A small deployed round", own, bare)}


def _run(settings: Settings, out: Path, *flags: str) -> RunFolder:
    out.parent.mkdir(parents=True, exist_ok=True)
    (config := out.with_suffix(".toml")).write_text(tomli_w.dumps(settings.model_dump()))
    command = [sys.executable, "-P", "-c", "from healsplit_flwr.cli import main; main()", "run", *flags]
    done = subprocess.run([*command, f"--config={config}", f"--out={out}"], capture_output=True, text=True)
    if done.returncode:
        raise HealSplitError(done.stderr.rpartition("Error: ")[2].strip())
    return RunFolder.open(out)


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
