"""The `healsplit` command."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from healsplit_flwr.cli import audit, bench, compare, deploy, listing, report, run, site, sweep, trained
from healsplit_flwr.cli.options import with_checked_paths
from healsplit_flwr.errors import HealSplitError, shortened
from healsplit_flwr.support.environment import QUIET_FLOWER, loopback_unproxied
from healsplit_flwr.support.release import RELEASE

app = typer.Typer(
    help="Poison-resistant split federated learning on Flower.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "run": run.run,
    "check": run.check,
    "audit": audit.audit,
    "sweep": sweep.sweep,
    "report": report.report,
    "compare": compare.compare,
    "bench": bench.bench,
    "list": listing.list_choices,
    "threshold": trained.threshold,
    "export": trained.export,
    "predict": trained.predict,
}
for name, command in _COMMANDS.items():
    app.command(name)(with_checked_paths(command))
app.add_typer(deploy.app, name="deploy")
app.add_typer(site.app, name="site")


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"healsplit {RELEASE}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(50_000)  # Importing torch makes a million objects, none of them garbage.
    atexit.register(gc.freeze)
    os.environ |= QUIET_FLOWER | loopback_unproxied(os.environ)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name need not be text.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except HealSplitError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        if not error.filename:
            raise
        sys.exit(f"Error: Cannot use {shortened(error.filename)}: {error.strerror}.")
