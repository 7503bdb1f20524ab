"""`healsplit site`: the commands of a site's owner."""

from pathlib import Path
from typing import Annotated

import typer

from healsplit_flwr.cli.options import with_checked_paths

app = typer.Typer(help="Run a site, and see what leaves it.", no_args_is_help=True)

File = Annotated[Path, typer.Argument(metavar="site.toml")]


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
@with_checked_paths
def start(
    context: typer.Context,
    file: File,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The SuperNode's, on loopback; 0 is any.")] = 0,
) -> None:
    """Start a SuperNode that runs only this site's own code. Further flags are flower-supernode's."""
    from healsplit_flwr.runtime.supernode import serve

    raise typer.Exit(serve(file, port, context.args))
