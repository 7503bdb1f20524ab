"""deploy/ against real bundles. Nothing here builds the image or starts a service."""

import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from healsplit_flwr.config.hosts import CoordinatorFile, MainServerFile, split_port
from healsplit_flwr.main_server.server import GRACE_SECONDS
from healsplit_flwr.provision import bundles
from healsplit_flwr.provision.addresses import Address
from healsplit_flwr.support.cache import cache_root
from tests.helpers.hosts_guide import typed

ROOT = Path(__file__).parents[2]
UNITS = sorted((ROOT / "deploy/systemd").iterdir())
SERVICES = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """The folders `coordinator`, `main-server` and `site`, with the default ports."""
    out = tmp_path_factory.mktemp("services") / "healsplit"
    addresses = (
        Address("a.example.org", bundles.GATEWAY_PORT),
        Address("b.example.org", bundles.MAIN_SERVER_PORT),
    )
    bundles.write_bundles(out, *addresses, ["bern"])
    (out / "sites/bern").rename(out / "site")
    return out


def scripts(hosts, pattern):
    return sorted(str(path.relative_to(hosts)) for path in hosts.glob(pattern) if os.access(path, os.X_OK))


def test_the_units_run_each_script_once(hosts):
    text = "".join(unit.read_text() for unit in UNITS)
    assert sorted(re.findall(r"^Exec\w+=/var/lib/healsplit/(.*)", text, re.M)) == scripts(hosts, "*/*.sh")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_units(hosts, tmp_path):
    for unit in UNITS:
        (tmp_path / unit.name).write_text(unit.read_text().replace("/var/lib/healsplit", str(hosts)))
    result = subprocess.run(
        ["systemd-analyze", "verify", *tmp_path.iterdir()], capture_output=True, text=True
    )
    assert result.returncode == 0 and "healsplit" not in result.stderr, result.stderr


def test_the_main_server_is_not_killed_before_its_grace_has_passed():
    unit = (ROOT / "deploy/systemd/healsplit-main-server.service").read_text()
    assert int(re.search(r"TimeoutStopSec=(\d+)", unit)[1]) > GRACE_SECONDS
    assert int(SERVICES["main-server"]["stop_grace_period"].removesuffix("s")) > GRACE_SECONDS


def test_compose_starts_each_server_under_its_hosts_profile(hosts):
    started = [str(Path(*service["profiles"], service["command"][0])) for service in SERVICES.values()]
    assert sorted(started) == sorted([*scripts(hosts, "*/start*.sh"), "coordinator/sleep"])
    assert (
        SERVICES["gateway"]["network_mode"] == SERVICES["superlink"]["network_mode"] == "service:coordinator"
    )


def test_compose_publishes_the_gateway_and_the_main_server_and_nothing_else(hosts):
    listening = {
        "coordinator": CoordinatorFile.read(hosts / "coordinator/coordinator.toml").listen,
        "main-server": MainServerFile.read(hosts / "main-server/main-server.toml").listen,
    }
    published = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    assert published == {name: ["{1}:{1}".format(*split_port(at))] for name, at in listening.items()}


def test_the_containers_health_check_is_the_guides():
    kind, *command = SERVICES["main-server"]["healthcheck"]["test"]
    assert kind == "CMD" and command == typed("Check", "main server").replace("~/healsplit/", "").split()[3:]


def test_the_image_gets_what_the_wheel_needs_and_nothing_else():
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    packages = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    admitted = {rule[1:] for rule in rules if rule.startswith("!")}
    assert rules[0] == "*" and admitted == {*packages, "pyproject.toml", "README.md", "LICENSE"}


def test_a_container_starts_in_its_bundle():
    for service in SERVICES.values():
        dockerfile = (
            ROOT / "deploy" / service["build"]["context"] / service["build"]["dockerfile"]
        ).read_text()
        assert all(f"\nWORKDIR {volume['target']}\n" in dockerfile for volume in service["volumes"][:1])


def test_the_image_has_the_readers_and_every_working_container_keeps_its_caches(monkeypatch):
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    extras = set(re.search(r"^ARG EXTRAS=(.*)$", dockerfile, re.M)[1].split(","))
    assert {"dicom", "excel", "parquet"} <= extras <= PROJECT["project"]["optional-dependencies"].keys()
    monkeypatch.setenv("HOME", re.search(r" HOME=(\S+)", dockerfile)[1])
    monkeypatch.delenv("HEALSPLIT_CACHE")
    for name in SERVICES.keys() - {"coordinator"}:
        (kept,) = (volume["target"] for volume in SERVICES[name]["volumes"] if volume["type"] == "volume")
        assert cache_root().is_relative_to(kept) and f"mkdir {kept} " in dockerfile


def test_the_gpu_file_grants_one_to_each_service_that_computes():
    services = yaml.safe_load((ROOT / "deploy/compose.gpu.yaml").read_text())["services"]
    assert services.keys() == {"superlink", "main-server", "site"} <= SERVICES.keys()
    for service in services.values():
        assert service["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
        assert f"ARG {next(iter(service['build']['args']))}=" in (ROOT / "deploy/Dockerfile").read_text()
