"""`healsplit deploy`."""

import typer

app = typer.Typer(help="Prepare a deployment across hosts.", no_args_is_help=True)
