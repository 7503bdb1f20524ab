"""docs/deployment.md as typed, with each host in namespaces of its own, and then what can go wrong there."""

import errno
import os
from contextlib import closing

import pytest

from healsplit_flwr.reporting.checkpoints import Checkpoints
from healsplit_flwr.reporting.folder import METRICS, VERDICTS, RunFolder
from tests.support.hosts import PATIENCE, can_isolate, events, kill_tree, wait_for
from tests.support.hosts_guide import POISONER, SITES, Hospitals, typed
from tests.support.hosts_pause import PAUSE
from tests.support.hosts_secrets import leaks, secrets_in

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


class Drill:
    """A run of four rounds on a small disk, in which Basel and Bern pause in each round until released."""

    def __init__(self, hospitals):
        self.hospitals, self.coordinator = hospitals, hospitals.coordinator
        self.coordinator.run("mkdir -p healsplit/runs; mount -t tmpfs -o size=64m tmpfs healsplit/runs")
        self.disk = self.coordinator.view(self.coordinator.bundle / "runs")
        self.folder = RunFolder(self.disk / "first")
        for name in SITES:
            hospitals.set_attack(name, PAUSE if name in ("basel", "bern") else "none")
        self.start(typed("Train", "coordinator").rstrip() + " --rounds 4 --set evaluation-interval=4")

    def start(self, command):
        self._log = self.coordinator.home / "run.log"
        self._log.unlink(missing_ok=True)
        self._run = self.coordinator.start(command, self._log.name)

    def end(self):
        return self._run.wait(PATIENCE), self._log.read_text()

    def await_pause(self, server_round, *names):
        def paused():
            assert self._run.poll() is None, self._log.read_text()
            return all(self._mark(name).exists() for name in names)

        wait_for(paused, f"{names} to pause in round {server_round}")
        assert {int(self._mark(name).read_text()) for name in names} == {server_round}
        assert self.committed() == server_round - 1

    def release(self, *names):
        for name in names:
            self._mark(name).unlink()

    def committed(self):
        state, damaged = Checkpoints(self.folder.path).latest()
        assert not damaged
        return state["round"] if state else 0

    def _mark(self, name):
        return self.hospitals.sites[name].home / "paused"


def restart(site):
    """As a service manager would: Flower refuses a killed node's key for a while."""
    site.start("until healsplit/start.sh; do sleep 10; done", "restarts.log")


def fill(disk):
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)), (disk / "filler").open("wb") as file:
        while True:
            file.write(bytes(2**20))


def test_no_fault_loses_a_committed_round(hospitals):
    drill, coordinator, main = Drill(hospitals), hospitals.coordinator, hospitals.main
    drill.await_pause(1, "basel", "bern")
    drill.release("basel", "bern")

    # A site is killed. The round commits without it.
    drill.await_pause(2, "basel", "bern")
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
    hospitals.network.mend("bern")
    hospitals.await_sites()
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
    fill(drill.disk)
    drill.release("basel", "bern")
    status, output = drill.end()
    print(output)
    assert status == 1 and "No space left" in output and "Traceback" not in output and drill.committed() == 3
    (drill.disk / "filler").unlink()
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
    history = Checkpoints(drill.folder.path).latest()[0]["strategy"]["history"]
    assert history["streak"] == {"basel": 4, "bern": 2, "chur": 4, "davos": 4}
    assert drill.folder.summary()["accuracy"] > 0.9


def test_a_removed_site_is_refused_for_good(hospitals):
    coordinator, davos = hospitals.coordinator, hospitals.sites["davos"]
    assert "davos: removed" in coordinator.run(typed("Remove a site", "coordinator"))
    assert hospitals.online() == ["basel", "bern", "chur"]
    for supernode in davos.processes("flower-supernode"):
        kill_tree(supernode)
    status, output = davos.attempt("healsplit/start.sh --port 9095")
    print(output)
    assert status != 0
