"""The `healsplit` command."""

import os
import sys

import typer

from healsplit_flwr.cli import bench, deploy, listing, report, run, sweep, trained
from healsplit_flwr.errors import HealSplitError

app = typer.Typer(
    help="Poison-resistant split federated learning on Flower.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(run.run)
app.command()(run.check)
app.command()(sweep.sweep)
app.command()(report.report)
app.command()(bench.bench)
app.command("list")(listing.list_choices)
app.command()(trained.export)
app.command()(trained.predict)
app.add_typer(deploy.app, name="deploy")


def main() -> None:
    os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    try:
        app()
    except HealSplitError as error:
        sys.exit(f"Error: {error}")
