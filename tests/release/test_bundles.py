"""The bundles that a release wrote, on today's code."""

import secrets
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from healsplit_flwr import open_run
from tests.release.harness import (
    PORTS,
    SITES,
    Host,
    free_ports,
    host_file_as_read,
    read_lines,
    succeed,
)


def certified_anew(path, key, authority_key):
    """The release's certificate with its names and extensions, for another key and valid today."""
    old, now = x509.load_pem_x509_certificate(path.read_bytes()), datetime.now(UTC)
    identifiers = [
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()),
    ]
    draft = x509.CertificateBuilder(
        old.issuer, old.subject, key.public_key(), old.serial_number, extensions=[]
    )
    draft = draft.not_valid_before(now - timedelta(days=1)).not_valid_after(now + timedelta(days=1))
    for extension in old.extensions:
        value = next((new for new in identifiers if new.oid == extension.oid), extension.value)
        draft = draft.add_extension(value, extension.critical)
    return draft.sign(authority_key, hashes.SHA256()).public_bytes(Encoding.PEM)


def new_key(path, curve=ec.SECP256R1, form=PrivateFormat.PKCS8):
    key = ec.generate_private_key(curve())
    path.write_bytes(key.private_bytes(Encoding.PEM, form, NoEncryption()))
    return key


@pytest.fixture
def bundles(home):
    """With new keys and secrets in place of those that were left out."""
    bundles, credential = home / "bundles", secrets.token_urlsafe(32)
    authority = new_key(bundles / "authority/authority.key")
    for path in bundles.rglob("host.crt"):
        path.write_bytes(certified_anew(path, new_key(path.with_suffix(".key")), authority))
    root = certified_anew(bundles / "authority/authority.crt", authority, authority)
    for path in bundles.rglob("authority.crt"):
        path.write_bytes(root)
    for name in SITES:
        key = new_key(bundles / "sites" / name / "node.key", ec.SECP384R1, PrivateFormat.OpenSSH)
        for path in bundles.rglob(f"{name}.pub"):
            path.write_bytes(key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH))
    for host in ("coordinator", "main-server"):
        (bundles / host / "credential").write_text(credential)
    (bundles / "main-server/seed").write_text(secrets.token_urlsafe(32))
    return bundles


def test_the_fixtures_hold_no_secret(home):
    files = [path for path in (home / "bundles").rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".crt", ".pub", ".sh", ".toml"}
    assert not [path for path in files if "PRIVATE KEY" in path.read_text()]


def test_each_hosts_file_is_read_and_the_authority_certifies_another_site(bundles):
    succeed("deploy add-site davos")
    files = [bundles / "coordinator/coordinator.toml", bundles / "main-server/main-server.toml"]
    address = f"127.0.0.1:{PORTS['main-server']}"
    coordinator, main_server = map(host_file_as_read, files)
    assert coordinator["main-server"] == main_server["listen"] == address
    assert sorted(path.stem for path in Path(coordinator["sites-dir"]).glob("*.pub")) == SITES
    for name in (*SITES, "davos"):
        site = host_file_as_read(bundles / "sites" / name / "site.toml")
        assert (site["name"], site["main-server"]) == (name, address)


@pytest.mark.slow
def test_the_releases_bundles_train(home, bundles):
    ports = free_ports(len(PORTS) + len(SITES))
    for path in (*bundles.rglob("*.toml"), *bundles.rglob("*.sh")):
        for old, new in zip(PORTS.values(), ports, strict=False):
            path.write_text(path.read_text().replace(str(old), str(new)))
    for path in bundles.glob("sites/*/site.toml"):  # The changelog's steps.
        path.write_text(path.read_text() + 'release = "smashed-data"\n')
        start = path.with_name("start.sh")
        start.write_text(start.read_text().replace("flower-supernode", "healsplit site start site.toml"))
    with closing(Host(home)) as host:
        host.start("exec bundles/main-server/start.sh", "main-server.log")
        host.start("exec bundles/coordinator/start-superlink.sh", "superlink.log")
        host.start("exec bundles/coordinator/start-gateway.sh", "gateway.log")
        assert host.run("bundles/coordinator/register.sh").count(": registered") == len(SITES)
        for name, port in zip(SITES, ports[len(PORTS) :], strict=True):
            host.start(f"exec bundles/sites/{name}/start.sh --port {port}", f"{name}.log")
        host.run(
            "healsplit run --deployment bundles/coordinator/coordinator.toml --out run --rounds 1 "
            "--set evaluation=federated --set round-timeout=300"
        )
    verdicts = [
        (line["client"], line["outcome"], line["samples"]) for line in read_lines("run/verdicts.jsonl")
    ]
    assert verdicts == [(name, "kept", 1200) for name in SITES]
    assert open_run("run").summary["accuracy"] > 0.5
