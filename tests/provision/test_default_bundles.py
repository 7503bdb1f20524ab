"""A deployment on loopback whose owners have allowed nothing, and so send noised sums."""

from contextlib import closing

import pytest

from healsplit_flwr.privacy.ledger import charged
from healsplit_flwr.runs.folder import METRICS, RunFolder
from healsplit_flwr.site.gate import LEDGER
from tests.helpers.hosts import PATIENCE, Host, free_ports, wait_for
from tests.helpers.rows import patients

SITES = ["basel", "bern", "chur"]


@pytest.mark.slow
def test_a_table_is_learned_from_sums_though_the_main_server_is_killed(tmp_path):
    gateway, main_server, control = free_ports(3)
    with closing(Host(tmp_path)) as host:
        host.run(
            f"healsplit deploy init --coordinator localhost:{gateway} --main-server 127.0.0.1:{main_server} "
            f"--control-port {control} {' '.join(SITES)}"
        )
        server = host.start("exec bundles/main-server/start.sh", "main-server.log")
        host.start("exec bundles/coordinator/start-superlink.sh", "superlink.log")
        host.start("exec bundles/coordinator/start-gateway.sh", "gateway.log")
        host.run("bundles/coordinator/register.sh")
        for seed, name in enumerate(SITES):
            (table := patients(800, seed).drop(columns="site")).to_csv(host.home / f"{name}.csv", index=False)
            host.run(f"echo 'data-dir = \"{host.home}/{name}.csv\"' >> bundles/sites/{name}/site.toml")
            host.run(f"echo 'dataset = \"table\"' >> bundles/sites/{name}/site.toml")
            host.start(f"exec bundles/sites/{name}/start.sh", f"{name}.log")
        run = host.start(
            "healsplit run --deployment bundles/coordinator/coordinator.toml --out run --dataset table "
            "--set classes=ill,well --set evaluation=federated",
            "run.log",
        )
        wait_for(lambda: RunFolder(host.home / "run").lines(METRICS) or run.poll(), "a round", pause=0.05)
        server.kill(), server.wait()
        host.start("exec bundles/main-server/start.sh", "main-server.log")
        assert run.wait(PATIENCE) == 0, (host.home / "run.log").read_text()

        assert "None spent more than epsilon" in (host.home / "run.log").read_text()
        for name in SITES:
            assert charged(host.home / "bundles/sites" / name / LEDGER) == [8]
            assert (host.home / "bundles/sites" / name / f"findings/{name}.csv").exists()
        host.run("healsplit export run")
        answers = [line.split("\t")[1] for line in host.run("healsplit predict run chur.csv").splitlines()]
        assert (table["label"] == answers).mean() > 0.85
