import subprocess
import sys

import psutil

from tests.helpers.hosts import wait_for

CLIENT_APP = """
import sys
from flwr.app import RecordDict
from healsplit_flwr import HealSplitError
from healsplit_flwr.site import worker

try:
    reply = worker.ask(worker.reach(sys.argv[1]), "query.link", RecordDict(), sys.argv[1])
    print(reply["metrics"]["round-trip-ms"] > 0, "torch" in sys.modules, flush=True)
except HealSplitError as error:
    print(error, flush=True)
"""


def test_one_resident_serves_every_message_and_ends_with_its_supernode(control, tmp_path):
    site = tmp_path / "site.toml"
    supernode = subprocess.Popen(
        ["sh", "-c", 'while read _; do "$0" -c "$1" "$2"; done', sys.executable, CLIENT_APP, site],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )

    def message():
        print(file=supernode.stdin, flush=True)
        return supernode.stdout.readline()

    def residents():
        lines = {process: process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"])}
        return [
            p
            for p, line in lines.items()
            if "healsplit_flwr.site.worker" in line and str(supernode.pid) in line
        ]

    with supernode:
        assert "Cannot read" in message()
        first = min(residents(), key=psutil.Process.create_time)
        site.write_text(f'format = 1\nmain-server = "{control.endpoint.address}"\nname = "basel"\n')
        assert message() == "True False\n"
        wait_for(lambda: residents() == [first], "the fork to end")
    wait_for(lambda: not residents(), "the resident to end")
