import tomllib
from pathlib import Path

import pytest

from healsplit_flwr.coordinator.plan import check_names
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.runs.sweep import SweepFolder, read_grid, select
from healsplit_flwr.simulation.runs import run_sweep
from tests.helpers.local import LocalGrid

GRIDS = Path(__file__).parents[2] / "simulations"
GRID = """
[settings]
rounds = 1
clients = 3
attack = "none"
test-ratio = 0.05
[profiles.small]
samples-per-round = 16
[profiles.large]
samples-per-round = 999
[[grid]]
strategy = ["fedavg", "median"]
seed = [0, 1]
[[grid]]
strategy = "fedavg"
clients = [3, 9999]
"""


def cells(tmp_path, text=GRID, profile=None, overrides=()):
    (tmp_path / "grid.toml").write_text(text)
    return read_grid(tmp_path / "grid.toml", profile, overrides)


def test_a_grid_expands_without_repeats_and_with_seeds_slowest(tmp_path):
    found = [(cell.settings.seed, cell.settings.strategy, cell.settings.clients) for cell in cells(tmp_path)]
    assert found == [
        (0, "fedavg", 3),
        (0, "median", 3),
        (0, "fedavg", 9999),
        (1, "fedavg", 3),
        (1, "median", 3),
    ]
    assert cells(tmp_path, profile="large")[0].settings.samples_per_round == 999
    assert cells(tmp_path)[0].name != cells(tmp_path, overrides=[{"defense.rho": 0.5}])[0].name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[gird]]", "Did you mean 'grid'"),
        ("[settings]", "needs a"),
        ("[grid]\nsead = [1]", "Did you mean 'seed'"),
        ("[grid]\nseed = []", "0 cells"),
        (f"[grid]\nseed = {list(range(999))}\nrounds = {list(range(1, 999))}", "997,002 cells"),
    ],
    ids=range(5),
)
def test_a_bad_grid_is_refused(tmp_path, text, message):
    with pytest.raises(HealSplitError, match=message):
        cells(tmp_path, text)


def test_a_failed_cell_is_recorded_and_a_second_pass_repeats_nothing_else(tmp_path):
    sweep = SweepFolder.prepare(tmp_path / "sweep", cells(tmp_path))
    run_sweep(LocalGrid(), sweep)
    assert [cell.summary() is not None for cell in sweep.cells()] == [True, True, False, True, True]
    assert "9,999 clients" in sweep.cells()[2].error_file.read_text()

    asked = []
    run_sweep(LocalGrid(order=asked.append), SweepFolder.prepare(tmp_path / "sweep", cells(tmp_path)))
    assert not asked and sweep.cells()[2].error_file.exists()


def test_two_commands_share_a_sweep_and_a_filter_forgets_no_cell(tmp_path):
    grid = cells(tmp_path)
    first = SweepFolder.prepare(tmp_path / "sweep", select(grid, ["strategy=median", "seed=0,1"]), grid=grid)
    with first.cells()[0].locked():
        run_sweep(LocalGrid(), first)
    assert [cell.summary() is not None for cell in first.cells()] == [False, True]
    assert not first.cells()[0].failure()
    assert len(SweepFolder.prepare(first.path, select(grid, ["clients=9999"]), grid=grid).cells()) == 3
    with pytest.raises(HealSplitError, match="No cell is left"):
        select(grid, ["seed=7"])


@pytest.mark.parametrize("path", sorted(GRIDS.glob("*.toml")), ids=lambda path: path.stem)
def test_the_shipped_grids_are_valid_in_each_profile(path):
    for profile in tomllib.loads(path.read_text()).get("profiles", [None]):
        found = read_grid(path, profile)
        assert len(found) > 1
        for cell in found:
            check_names(cell.settings)
