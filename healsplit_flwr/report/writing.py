"""`healsplit report`: one page, and its tables and figures as files.

Run as a program, it draws a share of a report's figures for the process that writes it.
"""

import base64
import json
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from healsplit_flwr.report.page import Report, draw_figures, write_page
from healsplit_flwr.report.run import describe_run
from healsplit_flwr.report.sweep import describe_sweep
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.runs.sweep import SweepFolder
from healsplit_flwr.support.forking import NURSERY_VARIABLE, forked

_MOST_SHARES = 4


def write_report(path: Path, out: Path | None = None) -> Path:
    """Report on the run or the sweep in `path`, finished or not, and return the page."""
    shares = min(_MOST_SHARES, len(os.sched_getaffinity(0))) if NURSERY_VARIABLE in os.environ else 1
    with ExitStack() as stack:
        commands = ([*forked(__name__), str(path), str(share), str(shares)] for share in range(1, shares))
        helpers = [stack.enter_context(subprocess.Popen(one, stdout=subprocess.PIPE)) for one in commands]
        drawn = draw_figures(report := _describe(path), slice(0, None, shares))
        for helper in helpers:
            with suppress(ValueError):  # What it has not drawn is drawn here.
                for name, files in json.loads(helper.communicate()[0]).items():
                    drawn[name] = {kind: base64.b64decode(text) for kind, text in files.items()}
    return write_page(report, out or path / "report", drawn)


def _describe(path: Path) -> Report:
    if (path / "sweep.json").exists():
        return describe_sweep(SweepFolder.open(path))
    return describe_run(RunFolder.open(path))


if __name__ == "__main__":
    own = draw_figures(_describe(Path(sys.argv[1])), slice(int(sys.argv[2]), None, int(sys.argv[3])))
    print(json.dumps(own, default=lambda data: base64.b64encode(data).decode()), flush=True)
