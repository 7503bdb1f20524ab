"""A whole deployment on loopback, with TLS and node authentication."""

import ssl
from contextlib import closing

import httpx
import pytest

from healsplit_flwr.reporting.folder import VERDICTS, RunFolder
from tests.helpers.hosts import Host, free_ports
from tests.helpers.hosts_secrets import leaks, secrets_in

SITES = ["basel", "bern", "chur"]
MOVED = "it's $(moved) here"


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    gateway, main_server, control, *node_ports = free_ports(3 + len(SITES))
    with closing(Host(tmp_path_factory.mktemp("loopback"))) as host:
        host.environment["BUNDLES"] = MOVED
        host.run(
            f"healsplit deploy init --coordinator localhost:{gateway} --main-server 127.0.0.1:{main_server} "
            f'--control-port {control} --rehearsal {" ".join(SITES)}; mv bundles "$BUNDLES"'
        )
        host.start('exec "$BUNDLES"/main-server/start.sh', "main-server.log")
        host.start('exec "$BUNDLES"/coordinator/start-superlink.sh', "superlink.log")
        host.start('exec "$BUNDLES"/coordinator/start-gateway.sh', "gateway.log")
        assert host.run('"$BUNDLES"/coordinator/register.sh').count(": registered") == len(SITES)
        for name, port in zip(SITES, node_ports, strict=True):
            host.start(f'exec "$BUNDLES"/sites/{name}/start.sh --port {port}', f"{name}.log")
        host.run(
            'healsplit run --deployment "$BUNDLES"/coordinator/coordinator.toml --out run --rounds 1 '
            "--set evaluation=federated --set round-timeout=300"
        )
        yield host, gateway, control


def test_three_sites_train_and_evaluate(deployed):
    folder = RunFolder.open(deployed[0].home / "run")
    verdicts = [(line["client"], line["outcome"], line["samples"]) for line in folder.lines(VERDICTS)]
    assert verdicts == [(name, "kept", 1200) for name in SITES]
    assert folder.summary()["accuracy"] > 0.5


def test_no_secret_reaches_a_log_the_run_folder_or_flowers_database(deployed):
    home = deployed[0].home
    secrets, files = secrets_in(home / MOVED), list(home.rglob("*"))
    assert len(secrets) == 12
    assert {"superlink.db", "flower.log", "main-server.log", "settings.toml"} <= {file.name for file in files}
    assert leaks(secrets, files) == []


def test_the_control_api_answers_on_the_superlinks_port_and_not_on_the_gateways(deployed):
    host, gateway, control = deployed
    trust = ssl.create_default_context(cafile=host.home / MOVED / "authority" / "authority.crt")
    with httpx.Client(verify=trust, trust_env=False, headers={"content-type": "application/protobuf"}) as web:
        assert web.post(f"https://127.0.0.1:{control}/v1/control/list-nodes").status_code == 200
        assert web.post(f"https://127.0.0.1:{gateway}/v1/control/list-nodes").status_code == 404
        assert web.post(f"https://127.0.0.1:{gateway}/v1/fleet/pull-messages").status_code == 401
