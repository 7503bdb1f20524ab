import json
import sys
from pathlib import Path

import pytest

from tests.helpers.rows import patients

COMMAND = Path(sys.executable).with_name("healsplit")


@pytest.mark.slow
def test_the_benchmark_plays_each_case_through_flower(launch, tmp_path):
    flags = [
        "--clients=5",
        "--rounds=1",
        "--samples-per-round=128",
        "--repeats=1",
        "--out=bench",
        "--measure=all",
    ]
    code, output = launch(COMMAND, "bench", *flags, "--set=limits.streams=1").finish()
    assert code == 0 and "plain PyTorch" in output, output
    rounds = json.loads((tmp_path / "bench/bench.json").read_text())["rounds"]
    healing = {name: (one["detection"] > 0, one["defense training"] > 0) for name, (one,) in rounds.items()}
    assert healing == {
        "fedavg": (False, False),
        "fedavg-refit": (False, False),
        "healsplit": (True, False),
        "healsplit, dp+sp": (True, True),
    }
    assert [one["samples"] for (one,) in rounds.values()] == [5 * 128] * 4  # No client was turned away.
    figures = json.loads((tmp_path / "bench/bench.json").read_text())
    assert list(figures["samples_per_second_by_link"]) == ["loopback", "50 ms", "150 ms and 100 Mbit/s"]
    assert figures["rounds_by_clients"].keys() == {"10", "5"} and len(figures["start_up"]["bare"]) == 1


@pytest.mark.slow
def test_a_run_on_sums_is_timed_beside_one_with_smashed_data(launch, tmp_path):
    patients(1200).to_csv(path := tmp_path / "rows.csv", index=False)
    flags = ["--dataset=table", f"--data-dir={path}", "--partition=site", "--rounds=2", "--repeats=1"]
    code, output = launch(COMMAND, "bench", *flags, "--out=bench", "--measure=sums").finish()
    assert code == 0 and "A run on sums" in output, output
    summaries = [json.loads(file.read_text()) for file in tmp_path.glob("bench/cells/*/summary.json")]
    assert sorted((own["rounds"], "privacy" in own) for own in summaries) == [
        (1, False),
        (2, False),
        (9, True),
    ]
