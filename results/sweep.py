"""Measuring trials in a sweep folder, which holds the work of one commit on one processor."""

import platform
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from healsplit_flwr.cli.sweep import play, require_finished
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.runs.sweep import Cell, SweepFolder
from results.measured import Measured, figures_of
from results.trials import Trial

_CHECKOUT = Path(__file__).parents[1]


def measure(
    trials: list[Trial], data: Path, out: Path, device: str, keep: Callable[[Measured], None]
) -> None:
    """Play what `out` lacks of `trials`. Whenever there are more rows, `keep` gets all of them."""
    from healsplit_flwr.preflight.plans import check_cells
    from results.peers import PEERS

    cells = {trial: Cell(trial.settings(data, device)) for trial in trials}
    runs = list({cell.name: cell for cell in cells.values()}.values())
    check_cells(cell.settings for cell in runs)
    folder = SweepFolder.prepare(out, runs)
    origin = pin_origin(RunFolder(folder.path), _CHECKOUT, processor(device))
    waiting = {trial: folder.cell(cell.name) for trial, cell in cells.items()}
    rows: Measured = {}

    def collect() -> None:
        known = len(rows)
        for trial, run in list(waiting.items()):
            if summary := run.read_json(f"{trial.peer or 'summary'}.json"):
                rows[trial] = figures_of(summary) | origin
                del waiting[trial]
        if len(rows) > known:
            keep(rows)

    unfinished = play(folder, runs, collect)
    collect()
    for trial, run in list(waiting.items()):
        if trial.peer and run.summary():
            run.write_json(f"{trial.peer}.json", PEERS[trial.peer](run))
            collect()
    require_finished(unfinished, folder)


def pin_origin(folder: RunFolder, checkout: Path, machine: str) -> dict[str, str]:
    """Note where a new sweep is measured. Refuse to go on with other code, or on another processor."""

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=checkout, text=True).strip()

    stored = folder.read_json("origin.json")
    origin = stored or {"commit": git("rev-parse", "--short", "HEAD"), "processor": machine}
    if git("diff", "--name-only", origin["commit"], "--", "healsplit_flwr"):
        remedy = "Go back to it, or choose another --out" if stored else "Commit it first"
        raise HealSplitError(f"healsplit_flwr differs from the commit {origin['commit']}. {remedy}.")
    if origin["processor"] != machine:
        raise HealSplitError(f"{folder.path} was begun on {origin['processor']}. Choose another --out.")
    folder.write_json("origin.json", origin)
    return origin


def processor(device: str) -> str:
    """A seed repeats only with the same instruction set."""
    import torch

    if device == "cuda":
        return torch.cuda.get_device_name()
    named = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{named[1] if named else platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"
