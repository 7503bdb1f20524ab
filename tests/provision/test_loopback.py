"""A whole deployment on loopback, with TLS and node authentication."""

import ssl
import tomllib
from contextlib import closing

import httpx
import pytest
import tomli_w

from healsplit_flwr.runs.folder import METRICS, VERDICTS, RunFolder
from tests.helpers.hosts import PATIENCE, Host, free_ports, wait_for
from tests.helpers.hosts_secrets import leaks, secrets_in
from tests.helpers.rows import patients

SITES = ["basel", "bern", "chur"]
DEPLOYED = 'healsplit run --deployment "$BUNDLES"/coordinator/coordinator.toml'
MOVED = "it's $(moved) here"


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    gateway, main_server, control = free_ports(3)
    with closing(Host(tmp_path_factory.mktemp("loopback"))) as host:
        host.environment["BUNDLES"] = MOVED
        host.run(
            f"healsplit deploy init --coordinator localhost:{gateway} --main-server 127.0.0.1:{main_server} "
            f"--control-port {control} --rehearsal --release smashed-data {' '.join(SITES)}; "
            'mv bundles "$BUNDLES"'
        )
        host.main_server = host.start('exec "$BUNDLES"/main-server/start.sh', "main-server.log")
        host.start('exec "$BUNDLES"/coordinator/start-superlink.sh', "superlink.log")
        host.start('exec "$BUNDLES"/coordinator/start-gateway.sh', "gateway.log")
        assert host.run('"$BUNDLES"/coordinator/register.sh').count(": registered") == len(SITES)
        for name in SITES:
            host.start(f'exec "$BUNDLES"/sites/{name}/start.sh', f"{name}.log")
        host.run(
            'healsplit run --deployment "$BUNDLES"/coordinator/coordinator.toml --out run --rounds 1 '
            "--set evaluation=federated --set round-timeout=300 --set findings=off"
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


@pytest.mark.slow
def test_the_benchmark_compares_a_round_with_a_bare_apps(deployed):
    command = DEPLOYED.replace(" run ", " bench --measure deployment ")
    assert "a bare Flower app's" in deployed[0].run(f"{command} --repeats 1 --rounds 1 --out bench")


def point_sites(host, files, **values):
    for name, data in zip(SITES, files, strict=True):
        file = host.home / MOVED / "sites" / name / "site.toml"
        kept = {k: v for k, v in tomllib.loads(file.read_text()).items() if "partition" not in k}
        file.write_text(tomli_w.dumps(kept | values | {"data-dir": str(data)}))


@pytest.mark.slow
def test_three_hospitals_with_their_own_tables_end_with_predict(deployed):
    host, table = deployed[0], patients(1200)
    first, second, third = (table[table["site"] == name].drop(columns="site") for name in SITES)
    first.to_csv(host.home / "a.csv", index=False)
    second.iloc[:, ::-1].to_csv(host.home / "b.csv", index=False, sep=";", decimal=",")
    third.drop(columns="dose").to_excel(host.home / "c.xlsx", index=False)
    point_sites(host, [host.home / name for name in ("a.csv", "b.csv", "c.xlsx")], dataset="table")
    host.run(
        f"{DEPLOYED} --out rows --rounds 1 --dataset table --set classes=ill,well --set local-epochs=10 "
        "--set evaluation=federated"
    )
    answers = [line.split("\t")[1] for line in host.run("healsplit predict rows b.csv").splitlines()]
    assert (second["label"] == answers).mean() > 0.9
    assert (host.home / MOVED / "sites/bern/findings/bern.csv").exists()
    first[10:].to_csv(host.home / "a.csv", index=False)
    host.run(f"{DEPLOYED} --resume rows --rounds 2")
    summary = RunFolder.open(host.home / "rows").summary()
    assert summary["changed_data"] == {"here": False, "sites": [SITES[0]]}


@pytest.mark.slow
def test_a_pretrained_run_survives_a_killed_main_server(deployed, photos, vit):
    host = deployed[0]
    point_sites(host, [photos / name for name in SITES], dataset="folder", allow={"models": [str(vit)]})
    command = (
        f"{DEPLOYED} --rounds 2 --dataset folder --data-dir {photos}/davos --model {vit} --set findings=off"
    )
    host.run(f"{command} --out whole")
    run = host.start(f"{command} --out killed", "killed.log")
    wait_for(
        lambda: RunFolder(host.home / "killed").lines(METRICS) or run.poll(), "the first round", pause=0.1
    )
    host.main_server.kill()
    host.main_server.wait()
    host.start('exec "$BUNDLES"/main-server/start.sh', "main-server.log")
    assert run.wait(PATIENCE) == 0, (host.home / "killed.log").read_text()
    whole, killed = (RunFolder.open(host.home / name) for name in ("whole", "killed"))
    assert whole.lines(METRICS)[1]["bytes"] < 200 < killed.lines(METRICS)[1]["bytes"]
    assert (whole.path / "model.safetensors").read_bytes() == (killed.path / "model.safetensors").read_bytes()
