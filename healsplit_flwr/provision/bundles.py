"""One folder for each host of a deployment, and one for the authority that no host gets."""

import os
import secrets
import shutil
from collections.abc import Mapping, Sequence
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import tomli_w

from healsplit_flwr.config import Limits
from healsplit_flwr.config.hosts import FORMAT, AuthorityFile, Release
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.provision import keys, scripts
from healsplit_flwr.provision.addresses import Address, check_sites

GATEWAY_PORT, MAIN_SERVER_PORT, CONTROL_PORT = 9092, 9500, 8000
_LOOPBACK = ip_address("127.0.0.1")

Files = dict[str, bytes]


def write_bundles(
    out: Path,
    coordinator: Address,
    main_server: Address,
    sites: Sequence[str],
    *,
    control_port: int = CONTROL_PORT,
    days: int = 825,
    rehearsal: bool = False,
    release: Release | None = None,
) -> None:
    """In a `rehearsal` the sites share out one data set, instead of each reading all of its own."""
    check_sites(sites)
    here = [
        coordinator.port,
        control_port,
        *([main_server.port] if main_server.host == coordinator.host else []),
    ]
    if len(set(here)) < len(here):
        raise HealSplitError(
            "The gateway, the SuperLink and the main server need different ports on one host."
        )
    authority, credential = keys.new_authority(days), _secret()
    record = {"format": FORMAT, "coordinator": str(coordinator), "main-server": str(main_server)}
    folders = {
        "authority": {
            "authority.crt": authority.certificate_pem,
            "authority.key": authority.key_pem,
            "authority.toml": tomli_w.dumps(record).encode(),
        },
        "coordinator": _coordinator(authority, coordinator, main_server, control_port, credential),
        "main-server": _main_server(authority, main_server, credential),
    }
    for number, name in enumerate(sites):
        share = {"partition-id": number, "num-partitions": len(sites)} if rehearsal else {}
        folders[f"sites/{name}"] = files = _site(authority, name, coordinator, main_server, release, share)
        folders["coordinator"][f"sites/{name}.pub"] = files[f"{name}.pub"]
    _create(
        out, {f"{folder}/{name}": data for folder, files in folders.items() for name, data in files.items()}
    )


def add_site(out: Path, name: str, release: Release | None = None) -> Path:
    """Write a bundle for one more site. Of what `write_bundles` wrote, only the authority must be there."""
    check_sites([name])
    folder = out / "authority"
    record = AuthorityFile.read(folder / "authority.toml")
    authority = keys.Identity.load(folder / "authority.crt", folder / "authority.key")
    coordinator = Address.parse(record.coordinator, GATEWAY_PORT)
    main_server = Address.parse(record.main_server, MAIN_SERVER_PORT)
    _create(out / "sites" / name, _site(authority, name, coordinator, main_server, release, {}))
    return out / "sites" / name


def _coordinator(
    authority: keys.Identity, address: Address, main_server: Address, control_port: int, credential: bytes
) -> Files:
    # No site's name holds a space, so no site's token fits the servers' certificates.
    return _tls(authority, "HealSplit coordinator", [address.host, _LOOPBACK]) | {
        "coordinator.toml": _host_file(
            {
                "superlink": f"{_LOOPBACK}:{control_port}",
                "listen": address.listen,
                "main-server": str(main_server),
                "credential-file": "credential",
                "sites-dir": "sites",
            }
        ),
        "credential": credential,
        "start-superlink.sh": scripts.superlink(control_port),
        "start-gateway.sh": scripts.gateway(),
        "register.sh": scripts.register(),
    }


def _main_server(authority: keys.Identity, address: Address, credential: bytes) -> Files:
    values = {"listen": address.listen, "credential-file": "credential", "seed-file": "seed", "threads": 1}
    return _tls(authority, "HealSplit main server", [address.host, _LOOPBACK]) | {
        "main-server.toml": _host_file(values | {"limits": Limits().model_dump()}),
        "credential": credential,
        "seed": _secret(),
        "start.sh": scripts.main_server(),
    }


def _site(
    authority: keys.Identity,
    name: str,
    coordinator: Address,
    main_server: Address,
    release: Release | None,
    share: Mapping[str, int],
) -> Files:
    policy = {"release": release} if release else {}
    private, public = keys.new_node_key()
    return _tls(authority, name, []) | {
        "site.toml": _host_file({"name": name, "main-server": str(main_server), **policy, **share}),
        "node.key": private,
        f"{name}.pub": public,
        "start.sh": scripts.supernode(coordinator),
    }


def _tls(authority: keys.Identity, name: str, serves: Sequence[Any]) -> Files:
    host = keys.issue(authority, name, serves=serves)
    return {
        "authority.crt": authority.certificate_pem,
        "host.crt": host.certificate_pem,
        "host.key": host.key_pem,
    }


def _host_file(values: Mapping[str, Any]) -> bytes:
    common = {"format": FORMAT, "authority": "authority.crt", "certificate": "host.crt", "key": "host.key"}
    return tomli_w.dumps(common | dict(values)).encode()


def _secret() -> bytes:
    return f"{secrets.token_urlsafe(32)}\n".encode()


def _create(folder: Path, files: Files) -> None:
    """Make a new folder that only its owner can read. A failure leaves nothing behind."""
    umask = os.umask(0o077)
    try:
        folder.mkdir(parents=True)
        try:
            for name, content in files.items():
                path = folder / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
                if path.suffix == ".sh":
                    path.chmod(0o700)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    except FileExistsError:
        raise HealSplitError(f"{folder} exists, and keys are never overwritten.") from None
    except OSError as error:
        raise HealSplitError(f"Cannot write {folder}: {error.strerror}.") from error
    finally:
        os.umask(umask)
