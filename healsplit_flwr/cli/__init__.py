"""The `healsplit` command."""

import os
import sys

import typer

from healsplit_flwr.cli import audit, bench, deploy, listing, report, run, sweep, trained
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.environment import QUIET_FLOWER

app = typer.Typer(
    help="Poison-resistant split federated learning on Flower.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(run.run)
app.command()(run.check)
app.command()(audit.audit)
app.command()(sweep.sweep)
app.command()(report.report)
app.command()(bench.bench)
app.command("list")(listing.list_choices)
app.command()(trained.export)
app.command()(trained.predict)
app.add_typer(deploy.app, name="deploy")


def main() -> None:
    os.environ |= QUIET_FLOWER
    try:
        app()
    except HealSplitError as error:
        sys.exit(f"Error: {error}")
