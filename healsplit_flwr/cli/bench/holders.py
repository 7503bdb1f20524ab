"""How much of a round stays at the main server when its replicas are on Ray."""

from pathlib import Path
from typing import Any

import pandas as pd
from rich.table import Table

from healsplit_flwr.cli.bench.playing import play_cells, repeated, spread
from healsplit_flwr.config import Settings
from healsplit_flwr.config.settings import RaySettings
from healsplit_flwr.report.terminal import console
from healsplit_flwr.runs.folder import METRICS, RunFolder

_HOLDERS = 4
"""Without a cluster."""
_MACHINES = 8, 64


def main_server_shares(settings: Settings, repeats: int, path: Path) -> dict[str, Any]:
    """CPU seconds and bytes, which a busy machine does not change much."""
    if not (settings.ray.address or settings.ray.holders):
        settings = settings.only(Settings, ray=settings.ray.only(RaySettings, holders=_HOLDERS))
    cells = list(repeated({"run": settings}, repeats).values())
    sweep = play_cells(path, cells)
    runs = [shares(sweep.cell(cell.name)) for cell in cells]
    table = Table("A round", "", box=None)
    for name in runs[0]:
        table.add_row(name, spread([run[name] for run in runs], 1))
    console().print(table)
    return {"shares": runs}


def shares(run: RunFolder) -> dict[str, float]:
    """The projections follow Amdahl's law, with all that one process does alone as the serial part."""
    lines = run.lines(METRICS)
    # The first round holds the workers' start-up.
    used = pd.json_normalize([line["work"] for line in lines[1:] or lines]).mean()
    main, coordinator, refit = (used[f"cpu_{part}"] for part in ("main_server", "coordinator", "refit"))
    cpu = main + coordinator + used["cpu_holders"] + used["cpu_clients"]
    serial = {"the main server's share": main / cpu, "all that is serial": (main + coordinator + refit) / cpu}
    return {
        "CPU seconds": cpu,
        "% of them at the main server": 100 * main / cpu,
        "% of them at the ServerApp": 100 * coordinator / cpu,
        "% of them in the refit": 100 * refit / cpu,
        "MB": used["bytes_all"] / 1e6,
        "% of them to or from the main server": 100 * used["bytes_main_server"] / used["bytes_all"],
    } | {
        f"Projected speed-up on {machines} machines, by {basis}": 1 / (share + (1 - share) / machines)
        for basis, share in serial.items()
        for machines in _MACHINES
    }
