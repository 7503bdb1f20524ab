"""`healsplit compare`."""

from pathlib import Path
from typing import Annotated

import typer

from healsplit_flwr.cli.trained import Best, Run
from healsplit_flwr.report.terminal import say


def compare(
    run: Run,
    site: Annotated[
        Path | None, typer.Option(help="A deployed site's site.toml, for its own row. Nothing is sent.")
    ] = None,
    best: Best = False,
) -> None:
    """Say what each site gains by joining: the joint model against the best that it can train alone."""
    from healsplit_flwr.comparing import comparison, words

    say(words.tell(comparison.compare(run, site_file=site, best=best, progress=True)))
