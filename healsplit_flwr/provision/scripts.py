"""The shell scripts of a bundle. Each works wherever the bundle is put, and passes its arguments on."""

import shlex

from healsplit_flwr.config.hosts import COORDINATOR_VARIABLE
from healsplit_flwr.provision.addresses import Address
from healsplit_flwr.support.environment import QUIET_FLOWER, as_export

_START = """\
#!/bin/sh
# {purpose}
set -eu
umask 077
cd -- "$(dirname -- "$0")"
# Flower would otherwise send telemetry, look for updates and install packages for each run.
{quiet}
no_proxy="127.0.0.1,localhost${{no_proxy:+,$no_proxy}}${{NO_PROXY:+,$NO_PROXY}}"
export FLWR_HOME="$PWD/state" no_proxy NO_PROXY="$no_proxy" PYTHONUNBUFFERED=1
"""


def _script(purpose: str, *lines: str) -> bytes:
    return (
        _START.format(purpose=purpose, quiet=as_export(QUIET_FLOWER)) + "\n".join(lines) + ' "$@"\n'
    ).encode()


def superlink(control_port: int) -> bytes:
    return _script(
        "Starts the SuperLink. Keep it on loopback: whoever reaches it can run code on both servers.",
        f'export {COORDINATOR_VARIABLE}="$PWD/coordinator.toml"',
        "mkdir -p state",
        f"exec flower-superlink --host 127.0.0.1 --port {control_port:d} --database state/superlink.db \\",
        "  --enable-supernode-auth --disable-runtime-dependency-installation \\",
        '  --ssl-ca-certfile "$PWD/authority.crt" --ssl-certfile host.crt --ssl-keyfile host.key',
    )


def gateway() -> bytes:
    return _script(
        "Starts the gateway, through which sites reach the SuperLink's Fleet API and nothing else.",
        "exec healsplit deploy gateway coordinator.toml",
    )


def register() -> bytes:
    return _script(
        "Makes the running SuperLink admit the keys in sites/, and no others.",
        "exec healsplit deploy register coordinator.toml",
    )


def main_server() -> bytes:
    return _script("Starts the main server.", "exec healsplit-main-server main-server.toml")


def supernode(coordinator: Address) -> bytes:
    return _script(
        "Starts this site's SuperNode, which runs only the installed release and the apps in site.toml.",
        f"exec healsplit site start site.toml --superlink {shlex.quote(str(coordinator))} \\",
        "  --root-certificates authority.crt --auth-supernode-private-key node.key",
    )
