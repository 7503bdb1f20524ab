import json
import sys
from pathlib import Path

import pytest

COMMAND = Path(sys.executable).with_name("healsplit")


@pytest.mark.slow
@pytest.mark.parametrize("measure", ["whole-run", "second-run"])
def test_whole_runs_are_timed_with_their_audit_and_report(launch, tmp_path, measure):
    flags = ["--clients=3", "--rounds=1", "--samples-per-round=64", "--repeats=1", "--out=bench"]
    code, output = launch(COMMAND, "bench", *flags, f"--measure={measure}").finish()
    assert code == 0 and "ratio" in output, output
    figures = json.loads((tmp_path / "bench/bench.json").read_text())[measure.replace("-", "_")]
    assert [len(seconds) for seconds in figures.values()] == [1, 1]
    for made in ("report/report.html", "findings"):
        assert len([*tmp_path.glob(f"bench/**/{made}")]) == 1 + (measure == "second-run")
