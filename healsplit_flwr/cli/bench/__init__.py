"""`healsplit bench`. docs/performance.md has the method."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from healsplit_flwr.cli.options import Layers, with_settings
from healsplit_flwr.config import Settings, load_settings
from healsplit_flwr.config.choices import check_choices
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.report.terminal import console
from healsplit_flwr.runs.folder import RunFolder, fresh_path


class Measure(StrEnum):
    SPEED = "speed"
    LINK = "link"
    CLIENTS = "clients"
    START_UP = "start-up"
    ALL = "all"
    WHOLE_RUN = "whole-run"
    SECOND_RUN = "second-run"
    SUMS = "sums"
    MEMORY = "memory"
    DETECTION = "detection"
    DEPLOYMENT = "deployment"
    HOLDERS = "holders"


# Five rounds hold one training of the defense's networks, as every five rounds of a long run do.
_USUAL = {"rounds": 5, "evaluation-interval": 10**6, "findings": "off"}
_SMALL = {"samples-per-round": 64, "attack": "none"}
_DEFAULTS: dict[Measure, dict[str, Any]] = {
    Measure.SPEED: {},
    Measure.LINK: {
        "strategy": "fedavg",
        "attack": "none",
        "clients": 4,
        "samples-per-round": 12_000,
        "rounds": 1,
    },
    Measure.CLIENTS: {"clients": 1000, "rounds": 2},
    Measure.START_UP: _SMALL | {"rounds": 1},
    Measure.HOLDERS: {"model": "resnet18", "clients": 32, "rounds": 2, "attack": "none"},
}
_ALL = Measure.SPEED, Measure.LINK, Measure.CLIENTS, Measure.START_UP


@with_settings
def bench(
    layers: Layers,
    measure: Annotated[
        Measure, typer.Option(help="What to measure; all is the four before it.")
    ] = Measure.SPEED,
    repeats: Annotated[int, typer.Option(min=1, help="How often, each time with the next seed.")] = 3,
    deployment: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="The coordinator.toml, to measure a deployment.")
    ] = None,
) -> None:
    """Time rounds beside plain PyTorch, over slow links and with many clients, or measure overhead."""
    if (measure == Measure.DEPLOYMENT) != bool(deployment):
        raise HealSplitError("--measure deployment and --deployment go together.")
    usual = {} if measure in (Measure.WHOLE_RUN, Measure.SECOND_RUN, Measure.SUMS) else _USUAL
    chosen = {
        one: load_settings(usual, _SMALL if deployment else _DEFAULTS.get(one, {}), *layers)
        for one in (_ALL if measure == Measure.ALL else [measure])
    }
    check_choices(first := next(iter(chosen.values())))
    path, figures = fresh_path(first.out), dict[str, Any]()
    from healsplit_flwr.cli.bench import holders, overhead, scale, speed
    from healsplit_flwr.coordinator.plan import plan_simulation

    measurers = {
        Measure.SPEED: speed.of_strategies,
        Measure.LINK: speed.over_links,
        Measure.CLIENTS: scale.many_clients,
        Measure.WHOLE_RUN: overhead.whole_run,
        Measure.SECOND_RUN: overhead.second_run,
        Measure.SUMS: speed.of_releases,
        Measure.MEMORY: scale.memory,
        Measure.DETECTION: scale.detection,
        Measure.START_UP: overhead.start_up,
        Measure.HOLDERS: holders.main_server_shares,
    }
    for settings in () if deployment else chosen.values():
        plan_simulation(settings, progress=True).encode(progress=True)
    for one, settings in chosen.items():
        arguments = settings.only(Settings, out=""), repeats, path / one if len(chosen) > 1 else path
        figures |= (
            overhead.deployed_round(*arguments, deployment) if deployment else measurers[one](*arguments)
        )
    RunFolder(path).write_json("bench.json", {"format": 1, "measure": measure, **figures})
    console().print(f"Results      {path}")
