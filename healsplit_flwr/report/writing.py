"""`healsplit report`: one page, and its tables and figures as files."""

from pathlib import Path

from healsplit_flwr.report.page import write_page
from healsplit_flwr.report.run import describe_run
from healsplit_flwr.report.sweep import describe_sweep
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.runs.sweep import SweepFolder


def write_report(path: Path, out: Path | None = None) -> Path:
    """Report on the run or the sweep in `path`, finished or not, and return the page."""
    if (path / "sweep.json").exists():
        report = describe_sweep(SweepFolder.open(path))
    else:
        report = describe_run(RunFolder.open(path))
    return write_page(report, out or path / "report")
