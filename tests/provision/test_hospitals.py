"""docs/deployment.md as typed, with each host in namespaces of its own, and then what can go wrong there."""

import errno
import os
from contextlib import closing

import pytest

from healsplit_flwr.runs.folder import METRICS, VERDICTS, RunFolder
from tests.helpers.hosts import PATIENCE, can_isolate, events, kill_tree, wait_for
from tests.helpers.hosts_drill import Drill, train
from tests.helpers.hosts_guide import POISONER, Hospitals, typed
from tests.helpers.hosts_secrets import leaks, secrets_in

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not can_isolate(), reason="needs root and iproute2")]


@pytest.fixture(scope="module")
def hospitals(tmp_path_factory):
    hospitals = Hospitals(tmp_path_factory.mktemp("hospitals"))
    with closing(hospitals.network):
        hospitals.set_up()
        yield hospitals


def test_the_guides_checks(hospitals):
    assert hospitals.main.run(typed("Check", "main server")) == "SERVING\n"
    site = hospitals.sites["basel"]
    assert site.run(typed("Flower's Control API", "site")) == "404\n"
    told = site.run(typed("A site's policy", "site"))
    assert "smashed data, " in told and "Nothing has left this site." in told
    assert (site.bundle / "preview.png").exists()
    status, _ = site.attempt("curl -s https://coordinator.example.org:8000")
    assert status == 7  # The connection is refused.


def test_the_model_learns_and_the_poisoner_is_caught(hospitals):
    output = hospitals.coordinator.run(typed("Train", "coordinator"))
    folder = RunFolder.open(hospitals.coordinator.bundle / "runs/first")
    print(output, *folder.lines(VERDICTS), *folder.lines(METRICS), sep="\n")
    suspects = [
        (line["round"], line["client"]) for line in folder.lines(VERDICTS) if line["outcome"] != "kept"
    ]
    assert suspects == [(1, POISONER), (2, POISONER), (3, POISONER)]
    summary = folder.summary()
    assert summary["accuracy"] > 0.9 and summary["majority_rate"] < 0.4
    assert summary["substitutes"]["trained_on"] > 0 and POISONER in output
    hosts = hospitals.coordinator.home.parent
    assert leaks(secrets_in(hosts), hosts.rglob("*")) == []


def restart(site):
    """As a service manager would: Flower refuses a killed node's key for a while."""
    site.start("until healsplit/start.sh; do sleep 10; done", "restarts.log")


def fill(disk):
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)), (disk / "filler").open("wb") as file:
        while True:
            file.write(bytes(2**20))


def test_no_fault_loses_a_committed_round(hospitals):
    coordinator, main = hospitals.coordinator, hospitals.main
    coordinator.run("mkdir -p healsplit/runs; mount -t tmpfs -o size=64m tmpfs healsplit/runs")
    disk = coordinator.view(coordinator.bundle / "runs")
    drill = Drill(
        hospitals, "runs/first", "--rounds 4 --set evaluation-interval=4", pausing=["basel", "bern"]
    )
    drill.await_pause(1, "basel", "bern")
    drill.release("basel", "bern")

    # A site is killed. The round commits without it.
    drill.await_pause(2, "basel", "bern")
    remembered = drill.history("bern")
    (supernode,) = hospitals.sites["bern"].processes("flower-supernode")
    kill_tree(supernode)
    drill.release("basel", "bern")
    drill.await_pause(3, "basel")
    restart(hospitals.sites["bern"])
    hospitals.await_sites()

    # The main server is killed and started again. The round is played again, and the site is back for it.
    (server,) = main.processes("healsplit-main-server")
    server.kill()
    server.wait(PATIENCE)
    main.run(typed("Start the servers", "main server"))
    wait_for(lambda: len(events(hospitals.main_log, "listening")) == 2, "the main server")
    drill.release("basel")
    drill.await_pause(3, "basel", "bern")

    # A site is cut off. The round commits without it.
    hospitals.network.cut("bern")
    drill.release("basel", "bern")
    drill.await_pause(4, "basel")
    hospitals.network.repair("bern")
    hospitals.await_sites()
    assert remembered and drill.history("bern") == remembered
    committed = drill.folder.lines(METRICS), drill.folder.lines(VERDICTS)

    # The SuperLink is killed, and its children are left to themselves. The run ends, and resumes.
    (superlink,) = coordinator.processes("flower-superlink")
    superlink.kill()
    status, output = drill.end()
    print(output)
    assert status == 1 and "--resume" in output and drill.committed() == 3
    drill.release("basel")
    coordinator.start("healsplit/start-superlink.sh", "superlink.log")
    drill.start(typed("Resume", "coordinator"))
    drill.await_pause(4, "basel", "bern")

    # The disk is full when the checkpoint is due. The run ends, and resumes once there is room.
    fill(disk)
    drill.release("basel", "bern")
    status, output = drill.end()
    print(output)
    assert status == 1 and "No space left" in output and "Traceback" not in output and drill.committed() == 3
    (disk / "filler").unlink()
    for name in ("basel", "bern"):
        hospitals.set_attack(name, "none")
    coordinator.run(typed("Resume", "coordinator"))

    metrics, verdicts = drill.folder.lines(METRICS), drill.folder.lines(VERDICTS)
    print(*verdicts, drill.folder.summary(), sep="\n")
    assert (metrics[:3], verdicts[:12]) == committed and len(verdicts) == 16
    lost = [
        (line["round"], line["client"], line["outcome"]) for line in verdicts if line["outcome"] != "kept"
    ]
    assert lost == [(2, "bern", "failed"), (3, "bern", "failed")]
    assert drill.history("bern") != remembered
    assert drill.folder.summary()["accuracy"] > 0.9


def test_a_removed_site_is_refused_for_good(hospitals):
    coordinator, davos = hospitals.coordinator, hospitals.sites["davos"]
    (supernode,) = davos.processes("flower-supernode")
    supernode.terminate()
    wait_for(lambda: "davos" not in hospitals.online(), "the site to sign off", pause=5)
    assert "davos: removed" in coordinator.run(typed("Remove a site", "coordinator"))
    status, output = davos.attempt("healsplit/start.sh --port 9095")
    assert status != 0 and "Failed to activate" in output


def test_one_run_at_a_time_a_killed_command_and_the_deadline(hospitals):
    coordinator = hospitals.coordinator
    flags = f"--rounds 1 --set evaluation=central --data-dir {hospitals.sites['basel'].home}/images"
    drill = Drill(hospitals, "runs/killed", flags, pausing=["bern"])
    drill.await_pause(1, "bern")
    status, output = coordinator.attempt(train("runs/second", flags))
    assert status == 1 and "Another run is using this deployment" in output

    (command,) = coordinator.processes("healsplit", "run")
    assert coordinator.processes("flwr-serverapp")
    command.kill()
    wait_for(lambda: not coordinator.processes("flwr-serverapp"), "the run to end")
    drill.release("bern")

    drill = Drill(
        hospitals, "runs/late", f"{flags} --set round-timeout=90 --set findings=off", pausing=["bern"]
    )
    status, output = drill.end()
    assert status == 0, output
    lost = [(line["client"], line["reason"]) for line in drill.folder.lines(VERDICTS) if not line["samples"]]
    assert lost == [("bern", "it did not answer before the deadline")]
    drill.release("bern")
