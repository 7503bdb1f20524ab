"""A run on the guide's deployment that a test steps through."""

from healsplit_flwr.runs.checkpoints import Checkpoints
from healsplit_flwr.runs.folder import RunFolder
from tests.helpers.hosts import PATIENCE, wait_for
from tests.helpers.hosts_guide import SITES, typed
from tests.helpers.hosts_pause import PAUSE


def train(out, flags):
    """The guide's command, with later flags that override its own."""
    return f"{typed('Train', 'coordinator').rstrip()} --out {out} {flags}"


class Drill:
    """Nobody poisons, and the sites in `pausing` stop in each round until they are released."""

    def __init__(self, hospitals, out, flags, *, pausing):
        self.hospitals, self.coordinator = hospitals, hospitals.coordinator
        self.folder = RunFolder(self.coordinator.view(self.coordinator.bundle / out))
        for name in SITES:
            hospitals.set_attack(name, PAUSE if name in pausing else "none")
        self.start(train(out, flags))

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

    def history(self, name):
        """What the defense remembers of a site, as of the last checkpoint."""
        history = Checkpoints(self.folder.path).latest()[0]["strategy"]["history"]
        return {
            key: table[name] for key, table in history.items() if isinstance(table, dict) and name in table
        }

    def _mark(self, name):
        return self.hospitals.sites[name].home / "paused"
