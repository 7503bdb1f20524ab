"""Make the fixtures of a release, with that release's code. Fixtures that exist are never made again.

Unpack the release, and run this from a third folder:

    PYTHONPATH=RELEASE:CHECKOUT python -m tests.release.make CHECKOUT/tests/release/fixtures/VERSION

The tests run on every folder in fixtures/.
"""

import json
import os
import re
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import tomli_w

import healsplit_flwr
from healsplit_flwr.reporting.folder import RunFolder
from tests.release import harness
from tests.release.harness import PLACEHOLDER, PORTS, SITES, Grid, healsplit, succeed

RELEASE = Path(healsplit_flwr.__file__).parents[1]
SETTINGS = {
    "dataset": "folder",
    "data-dir": "images",
    "image-size": 28,
    "channels": 1,
    "model": "tiny.py:halves",
    "clients": 5,
    "rounds": 4,
    "batch-size": 16,
    "learning-rate": 0.005,
    "attack": "lp",
    "poison-ratio": 0.3,
    # Round 3 uses the stored networks as they are, and round 4 trains them further.
    "defense": {"refresh-interval": 3, "gan-steps": 10, "distill-steps": 40},
}
GRID = [{"attack": ["none", "lp"], "strategy": ["median", "healsplit"]}]
TINY = """\
from torch import nn


def halves(channels, classes):
    client = nn.Conv2d(channels, 2, 7, stride=7)
    server = nn.Sequential(nn.Flatten(), nn.Linear(32, 16), nn.Tanh(), nn.Linear(16, classes))
    return client, server
"""
LEFT_OUT = ["images", "unseen", "cache", "report", "__pycache__", "*.log", "*.lock"]
SECRETS = ["*.key", "credential", "seed"]


def stopping(*, after_rounds):
    """A grid that stops in the middle of the next round."""
    return Grid(stop_after=after_rounds * SETTINGS["clients"] + 2)


def make_runs():
    """finished/ is what the release makes of unfinished/."""
    Path("run.toml").write_text(tomli_w.dumps(SETTINGS))
    assert healsplit("run --config run.toml --out unfinished", stopping(after_rounds=2))[0] == 130
    shutil.copytree("unfinished", "finished")
    succeed("run --resume finished")
    # Trained briefly, because confidences of 1.0000 would hide a change.
    succeed("run --config run.toml --model cnn --strategy fedavg --attack none --rounds 2 --out whole")
    Path("cnn").mkdir()
    shutil.copy("whole/model.safetensors", "cnn")
    shutil.rmtree("whole")
    return {run: harness.predictions(run) for run in ("finished", "cnn")}


def make_sweep():
    """Stop in the last cell. Return what decides each cell's name, and what the release makes of it."""
    Path("grid.toml").write_text(tomli_w.dumps({"settings": SETTINGS | {"rounds": 3}, "grid": GRID}))
    assert healsplit("sweep grid.toml --out sweep", stopping(after_rounds=3 * 3 + 1))[0] == 130
    shutil.copytree("sweep", "continued")
    succeed("sweep grid.toml --out continued")
    cells = {}
    for path in sorted(Path("continued/cells").iterdir()):
        run = RunFolder.open(path)
        chosen = run.settings().model_dump(exclude_defaults=True, exclude={"ray", "out"})
        assert path.name.endswith(harness.cell_digest(chosen))
        cells[path.name] = {"chosen": chosen, "summary": run.summary(), "metrics": run.lines("metrics.jsonl")}
    shutil.rmtree("continued")
    return cells


def make_bundles():
    succeed(
        f"deploy init --coordinator localhost:{PORTS['gateway']} --control-port {PORTS['control']} "
        f"--main-server 127.0.0.1:{PORTS['main-server']} --rehearsal {' '.join(SITES)}"
    )


def copy_programs():
    """The examples, and each program that only the documents show."""
    programs = Path(shutil.copytree(RELEASE / "examples", "programs"))
    examples = [path.read_text() for path in programs.rglob("*.py")]
    for page in (RELEASE / "docs").glob("*.md"):
        for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL), 1):
            if not any(code in example for example in examples):
                (programs / f"{page.stem}_{number}.py").write_text(code)


def main(target):
    if target.exists():
        sys.exit(f"{target} exists, and a release's fixtures never change.")
    with tempfile.TemporaryDirectory() as name, chdir(name):
        home = Path.cwd()
        os.environ["HEALSPLIT_CACHE"] = str(home / "cache")
        harness.draw_images(home)
        Path("tiny.py").write_text(TINY)
        expected = {"predictions": make_runs(), "cells": make_sweep(), "interface": harness.interface()}
        Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
        make_bundles()
        copy_programs()
        shutil.copytree(home, target, ignore=shutil.ignore_patterns(*LEFT_OUT, *SECRETS))
    harness.replace_in_files(target, str(home), PLACEHOLDER)
    for path in filter(Path.is_file, target.rglob("*")):
        assert not [folder for folder in (home, RELEASE) if bytes(folder) in path.read_bytes()], path


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
