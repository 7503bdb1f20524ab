"""`healsplit site`: the commands of a site's owner."""

from pathlib import Path
from typing import Annotated

import typer

from healsplit_flwr.cli.options import Layers, with_checked_paths, with_settings
from healsplit_flwr.config.hosts import SiteFile
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.report import terminal
from healsplit_flwr.runtime.launch import new_settings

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


@app.command()
@with_checked_paths
@with_settings
def preview(layers: Layers, file: File) -> None:
    """Say what a run with these settings would take from this site, and send nothing."""
    own = SiteFile.read(file := file.resolve()).dataset
    settings = new_settings({"attack": "none"} | ({"dataset": own} if own else {}), *layers)
    from healsplit_flwr.preflight.preview import preview
    from healsplit_flwr.preflight.preview_words import tell

    terminal.say(tell(preview(file, settings), file.parent))


@app.command()
@with_checked_paths
def log(file: File) -> None:
    """Add up what has left this site, and what it has refused."""
    if not file.is_file():  # It need not be valid: the data that it names may be long gone.
        raise HealSplitError(f"{file} is no file. Name the site's site.toml.")
    from healsplit_flwr.site import releases

    terminal.say(releases.totals(releases.read(file.resolve().parent)))
