"""A whole deployment on loopback, with TLS and node authentication."""

import ssl
import tomllib
from contextlib import closing
from pathlib import Path

import httpx
import pytest
import tomli_w

from healsplit_flwr.runs.folder import METRICS, VERDICTS, RunFolder
from healsplit_flwr.runtime.workspace import write_connection
from healsplit_flwr.site import releases
from tests.helpers.hosts import PATIENCE, Host, free_ports, wait_for
from tests.helpers.hosts_secrets import leaks, secrets_in
from tests.helpers.rows import patients

SITES = ["basel", "bern", "chur"]
DEPLOYED = 'healsplit run --deployment "$BUNDLES"/coordinator/coordinator.toml'
MOVED = "it's $(moved) here"
EXAMPLE = Path(__file__).parents[2] / "examples/flower_app"
ASKING = """
from flwr.app import Message, RecordDict
from flwr.serverapp import ServerApp

app = ServerApp()

@app.main()
def main(grid, context):
    for reply in grid.send_and_receive([Message(RecordDict(), n, "query") for n in grid.get_node_ids()]):
        print(reply.error.reason)
"""


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    gateway, main_server, control = free_ports(3)
    with closing(Host(tmp_path_factory.mktemp("loopback"))) as host:
        host.environment["BUNDLES"] = MOVED
        host.run(
            f"healsplit deploy init --coordinator localhost:{gateway} --main-server 127.0.0.1:{main_server} "
            f"--control-port {control} --rehearsal {' '.join(SITES)}; "
            'mv bundles "$BUNDLES"'
        )
        with_model = f'PYTHONPATH="{EXAMPLE}:$PYTHONPATH"'
        host.main_server = host.start(f'{with_model} exec "$BUNDLES"/main-server/start.sh', "main-server.log")
        host.start('exec "$BUNDLES"/coordinator/start-superlink.sh', "superlink.log")
        host.start('exec "$BUNDLES"/coordinator/start-gateway.sh', "gateway.log")
        assert host.run('"$BUNDLES"/coordinator/register.sh').count(": registered") == len(SITES)
        for name in SITES:
            host.start(f'exec "$BUNDLES"/sites/{name}/start.sh', f"{name}.log")
        host.refused = host.attempt(f"{DEPLOYED} --out refused --set evaluation=federated")
        host.untouched = (host.home / "main-server.log").read_text()
        allow(host, release="smashed-data")
        host.run(
            f"{DEPLOYED} --out run --rounds 1 --set evaluation=federated --set round-timeout=300 "
            "--set findings=off"
        )
        yield host, gateway, control


def allow(host, **values):
    for name in SITES:
        file = host.home / MOVED / "sites" / name / "site.toml"
        file.write_text(tomli_w.dumps(tomllib.loads(file.read_text()) | values))


def flwr_run(host, control, app):
    authority = str(host.home / MOVED / "coordinator/authority.crt")
    write_connection(host.home, {"address": f"127.0.0.1:{control}", "root-certificates": authority})
    return host.run(f"flwr run {app} --stream")


def test_default_bundles_refuse_cnn_before_any_stream_opens(deployed):
    host, (status, output) = deployed[0], deployed[0].refused
    assert status == 1 and "basel, bern, chur: to send smashed data" in output
    assert "stream opened" not in host.untouched and "run started" not in host.untouched
    run = RunFolder.open(host.home / "refused").id
    for name in SITES:
        assert 'site.toml: release = "smashed-data"' in (host.home / f"{name}.log").read_text()
        lines = [line for line in releases.read(host.home / MOVED / "sites" / name) if line["run"] == run]
        assert {line["to"] for line in lines} == {None, "coordinator"}
        assert sum(size for line in lines for size in line["bytes"].values()) < 300


@pytest.mark.parametrize(
    ("publisher", "module"),
    [("other", "marking"), pytest.param("healsplit", "client_app.app", marks=pytest.mark.slow)],
)
def test_a_submitted_app_is_never_imported(deployed, tmp_path, publisher, module):
    """The second poses as the release, and is answered by the installed one."""
    host, _, control = deployed
    (code := tmp_path / f"app/{module.replace('.', '/')}.py").parent.mkdir(parents=True)
    (code.parent / "__init__.py").touch()
    code.write_text(f"open({str(tmp_path / 'marker')!r}, 'w').close()\napp = None\n")
    (tmp_path / "app/asking.py").write_text(ASKING)
    components = {"serverapp": "asking:app", "clientapp": f"{module}:app"}
    described = {"flwr": {"app": {"publisher": publisher, "components": components}}}
    project = {"project": {"name": "marking", "version": "1.0.0"}, "tool": described}
    (tmp_path / "app/pyproject.toml").write_text(tomli_w.dumps(project))
    output = flwr_run(host, control, tmp_path / "app")
    said = "refuses to run the app" if publisher == "other" else "knows no such type of message"
    assert output.count(said) == len(SITES) and not (tmp_path / "marker").exists(), output


@pytest.mark.slow
def test_the_example_app_runs_once_its_owners_have_approved_it(deployed):
    host, _, control = deployed
    assert "refuses to run the app" in flwr_run(host, control, EXAMPLE)
    digest = host.run('sha256sum "$BUNDLES"/sites/bern/refused-app.zip').split()[0]
    assert f'allow.apps = ["{digest}"]' in (host.home / "bern.log").read_text()
    allow(host, allow={"apps": [digest]})
    output = flwr_run(host, control, EXAMPLE)
    assert "Round 5: 2 of 3 clients kept" in output and "Final accuracy" in output, output
    sent = {what for line in releases.read(host.home / MOVED / "sites/bern") for what in line["bytes"]}
    assert "the app's reply" in sent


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
