"""What `healsplit deploy init` and `add-site` write, and how the hosts read it."""

import shutil
from collections import Counter

import pytest
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from healsplit_flwr.config.hosts import CoordinatorFile, MainServerFile, SiteFile, read_secret, read_sites
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.provision.addresses import Address
from healsplit_flwr.provision.bundles import add_site, write_bundles
from tests.helpers.hosts_secrets import leaks, secrets_in

COORDINATOR, MAIN = Address.parse("coordinator.example.org", 9092), Address.parse("192.0.2.7", 9500)


@pytest.fixture
def out(tmp_path):
    write_bundles(tmp_path / "out", COORDINATOR, MAIN, ["basel", "bern"])
    return tmp_path / "out"


def certificate(path):
    return x509.load_pem_x509_certificate(path.read_bytes())


def test_only_the_two_servers_share_a_secret(out):
    secrets = secrets_in(out)
    holders = Counter(secrets.values())
    shared = {str(path.relative_to(out)) for path, text in secrets.items() if holders[text] > 1}
    assert len(secrets) == 10 and shared == {"coordinator/credential", "main-server/credential"}
    assert leaks(secrets, out.rglob("*")) == []


def test_only_the_owner_can_read_a_bundle(out):
    add_site(out, "chur")
    assert {path.stat().st_mode & 0o777 for path in [out, *out.rglob("*")]} == {0o600, 0o700}


def test_a_site_cannot_pose_as_a_server_or_certify_another(out):
    extensions = certificate(out / "sites/basel/host.crt").extensions
    purposes = extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
    assert list(purposes) == [ExtendedKeyUsageOID.CLIENT_AUTH]
    assert not extensions.get_extension_for_class(x509.BasicConstraints).value.ca


def test_a_site_attacks_only_when_told_and_reads_all_its_data(out):
    site = SiteFile.read(out / "sites/bern/site.toml")
    assert (site.attack, site.num_partitions, site.main_server) == ("none", 1, "192.0.2.7:9500")


def test_a_later_site_needs_only_the_authority(out):
    for name in ("coordinator", "main-server", "sites"):
        shutil.rmtree(out / name)
    folder = add_site(out, "chur")
    certificate(folder / "host.crt").verify_directly_issued_by(certificate(out / "authority/authority.crt"))
    assert "--superlink coordinator.example.org:9092" in (folder / "start.sh").read_text()


def test_keys_are_never_overwritten(out):
    before = secrets_in(out)
    with pytest.raises(HealSplitError, match="never overwritten"):
        write_bundles(out, COORDINATOR, MAIN, ["chur"])
    with pytest.raises(HealSplitError, match="never overwritten"):
        add_site(out, "bern")
    assert secrets_in(out) == before


@pytest.mark.parametrize("sites", [["../up"], ["Basel"], ["a b"], ["a\n"], [""], ["bern", "bern"]])
def test_a_bad_list_of_sites_writes_nothing(tmp_path, sites):
    with pytest.raises(HealSplitError, match=r"cannot name a site|named twice"):
        write_bundles(tmp_path / "out", COORDINATOR, MAIN, sites)
    assert not any(tmp_path.iterdir())


def test_two_servers_cannot_share_a_port(tmp_path):
    with pytest.raises(HealSplitError, match="different ports"):
        write_bundles(tmp_path / "out", COORDINATOR, COORDINATOR, ["bern"])


@pytest.mark.parametrize(
    ("text", "address", "listen"),
    [
        ("Main.Example.org", "main.example.org:7", "0.0.0.0:7"),
        ("localhost:81", "localhost:81", "127.0.0.1:81"),
        ("2001:db8::7", "[2001:db8::7]:7", "[::]:7"),
        ("[::1]:81", "[::1]:81", "[::1]:81"),
    ],
)
def test_addresses(text, address, listen):
    parsed = Address.parse(text, 7)
    assert (str(parsed), parsed.listen) == (address, listen)


@pytest.mark.parametrize(
    "text", ["", "0.0.0.0", "a:0", "a:70000", "192.0.2.300", "https://a", "a;b", "zürich"]
)
def test_bad_addresses(text):
    with pytest.raises(HealSplitError, match="not an address"):
        Address.parse(text, 7)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "has format 2; this release reads format 1"),
        ("threads =", "treads =", "treads"),
        ('key = "host.key"', "", "TLS needs all of"),
        ('"seed"', '"gone"', "seed-file names .*gone, which does not exist"),
        ("0.0.0.0:9500", "0.0.0.0", "expected host:port"),
    ],
)
def test_a_bad_host_file_is_refused_by_name(out, old, new, message):
    path = out / "main-server/main-server.toml"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(HealSplitError, match=rf"(?s)main-server\.toml.*{message}"):
        MainServerFile.read(path)


def test_an_empty_credential_is_refused(tmp_path):
    (tmp_path / "credential").write_text("\n")
    with pytest.raises(HealSplitError, match="at least 16"):
        read_secret(tmp_path / "credential")


def test_one_key_cannot_be_two_sites(out):
    coordinator = CoordinatorFile.read(out / "coordinator/coordinator.toml")
    assert list(read_sites(coordinator).values()) == ["basel", "bern"]
    shutil.copy(coordinator.sites_dir / "bern.pub", coordinator.sites_dir / "chur.pub")
    with pytest.raises(HealSplitError, match="bern and chur have the same key"):
        read_sites(coordinator)
