import os
import subprocess
import time
import uuid

import psutil
import pytest

from healsplit_flwr.runs.folder import RunFolder


class Launched:
    """A command whose descendants can all be recognized by a mark in their environment."""

    def __init__(self, command, folder, environment):
        self._mark = uuid.uuid4().hex
        # Ray overwrites its workers' environments with their titles unless SPT_NOENV is set.
        environment = environment | {"HEALSPLIT_TEST_MARK": self._mark, "SPT_NOENV": "1"}
        self.process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def processes(self):
        found = psutil.process_iter(["environ", "cmdline"])
        return [p for p in found if (p.info["environ"] or {}).get("HEALSPLIT_TEST_MARK") == self._mark]

    def await_round(self, out):
        while not RunFolder(out).lines("metrics.jsonl"):
            assert self.process.poll() is None, self.process.stdout.read()
            time.sleep(0.2)

    def finish(self):
        output = self.process.communicate(timeout=800)[0]
        return self.process.returncode, output


@pytest.fixture
def launch(tmp_path):
    started = []

    def start(*command, folder=tmp_path, environment=os.environ):
        started.append(Launched(list(map(str, command)), folder, environment))
        return started[-1]

    yield start
    for process in [process for launched in started for process in launched.processes()]:
        process.kill()
