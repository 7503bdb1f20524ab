"""`healsplit deploy`."""

from pathlib import Path
from typing import Annotated

import typer

from healsplit_flwr.cli.options import with_checked_paths
from healsplit_flwr.config.hosts import CoordinatorFile, Release, read_sites
from healsplit_flwr.provision import bundles
from healsplit_flwr.provision.addresses import Address
from healsplit_flwr.report import terminal

app = typer.Typer(help="Prepare a deployment across hosts.", no_args_is_help=True)

Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder of all bundles.")]
Policy = Annotated[
    Release | None, typer.Option(help="What a site may send. Without this, its file allows only noised sums.")
]
Coordinator = Annotated[Path, typer.Argument(metavar="coordinator.toml")]


@app.command()
@with_checked_paths
def init(
    sites: Annotated[list[str], typer.Argument(metavar="SITE...", help="A name for each site.")],
    coordinator: Annotated[
        str,
        typer.Option(metavar="HOST[:PORT]", help=f"As sites reach it. The port is {bundles.GATEWAY_PORT}."),
    ],
    main_server: Annotated[
        str,
        typer.Option(
            metavar="HOST[:PORT]",
            help=f"As sites and the coordinator reach it. The port is {bundles.MAIN_SERVER_PORT}.",
        ),
    ],
    out: Out = Path("bundles"),
    control_port: Annotated[
        int, typer.Option(min=1, max=65535, help="The SuperLink's port on the coordinator's loopback.")
    ] = bundles.CONTROL_PORT,
    days: Annotated[int, typer.Option(min=1, max=36500, help="How long the certificates are valid.")] = 825,
    rehearsal: Annotated[
        bool, typer.Option("--rehearsal", help="The sites share out one data set, such as the built-in one.")
    ] = False,
    release: Policy = None,
) -> None:
    """Write a bundle of keys, settings and start scripts for each host."""
    addresses = (
        Address.parse(coordinator, bundles.GATEWAY_PORT),
        Address.parse(main_server, bundles.MAIN_SERVER_PORT),
    )
    bundles.write_bundles(
        out, *addresses, sites, control_port=control_port, days=days, rehearsal=rehearsal, release=release
    )
    say = terminal.console().print
    say(f"Copy {out / 'coordinator'} to {addresses[0].host}.")
    say(f"Copy {out / 'main-server'} to {addresses[1].host}.")
    say(f"Copy each folder in {out / 'sites'} to its site.")
    say(f"Keep {out / 'authority'} off all of them: it can certify anyone, and only add-site needs it.")


@app.command()
@with_checked_paths
def add_site(
    site: Annotated[str, typer.Argument(help="The new site's name.")],
    out: Out = Path("bundles"),
    release: Policy = None,
) -> None:
    """Write the bundle of one more site."""
    folder = bundles.add_site(out, site, release)
    say = terminal.console().print
    say(f"Copy {folder} to the site.")
    say(f"Copy {folder / site}.pub into the coordinator's folder sites, and run its register.sh.")


@app.command()
@with_checked_paths
def register(file: Coordinator) -> None:
    """Make the SuperLink admit the coordinator's sites and no others, and show who is online."""
    from healsplit_flwr.provision.registry import register_sites

    coordinator = CoordinatorFile.read(file)
    for name, state in register_sites(coordinator, read_sites(coordinator, allow_none=True)):
        terminal.console().print(f"{name}: {state}")


@app.command()
@with_checked_paths
def gateway(file: Coordinator) -> None:
    """Pass the sites' calls on to the SuperLink, and keep its Control API from them."""
    from healsplit_flwr.provision.gateway import serve_gateway

    serve_gateway(CoordinatorFile.read(file))
