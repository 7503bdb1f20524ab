"""The pages against measured.csv, and the rule by which they call a tie."""

import re

import pytest

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.runs.sweep import read_grid
from results import measured
from results.comparing import Score, best, lead
from results.layout import Row, against
from results.pages import PAGES, ROOT, filled
from results.paper import EXPERIMENTS
from results.pictures import PICTURES
from results.tables import NAMES, OURS, TABLES, trials_of

ROWS = measured.read()


def texts(svg):
    return re.findall(r">([^<>]+)</text>", svg)


def test_the_file_holds_every_trial_of_the_sweep_with_its_origin():
    assert ROWS.keys() == set(trials_of(NAMES))
    assert all(re.fullmatch(r"[0-9a-f]{7,}", row["commit"]) and row["processor"] for row in ROWS.values())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_shows_what_was_measured(page):
    assert filled(page.read_text(), ROWS) == page.read_text(), "Run `make docs`."


@pytest.mark.parametrize("name", PICTURES)
def test_a_picture_shows_what_was_measured(name):
    drawn = texts(PICTURES[name](ROWS))
    assert len(drawn) > 15 and drawn == texts((ROOT / name).read_text())


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_the_papers_experiments_are_cells_of_their_grids(name, tmp_path):
    def training(settings):
        return settings.model_dump_json(exclude={"data_dir", "evaluation_interval", "findings"})

    cells = {training(cell.settings) for cell in read_grid(ROOT / f"simulations/{name}.toml", "cpu")}
    assert [t for t in trials_of([name]) if training(t.settings(tmp_path)) not in cells] == []


@pytest.mark.parametrize(
    ("strategy", "best_rounds", "expected"),
    [
        ("fedavg", ["75", "69"], [75, 69]),
        ("fedavg", ["71", "68"], [70, 70]),  # The better of the two in each seed would peek at the test set.
        ("fedavg", ["", ""], [70, 70]),
        ("healsplit-drop", ["75", "75"], [70, 70]),
    ],
)
def test_only_a_baseline_gets_its_best_round(strategy, best_rounds, expected):
    row, column = Row("", "mnist"), against(strategy, seeds=2)
    figures = ({"accuracy": "70", "best-accuracy": figure} for figure in best_rounds)
    assert Score.of(dict(zip(row.trials(column), figures, strict=True)), row, column).values == expected


def test_each_table_is_published_and_no_other_is_typed_in():
    readme, results = (page.read_text() for page in PAGES)
    assert {*re.findall(r"<!--([\w-]+)-->", results)} == {*NAMES, "origin"}
    for text in (results, readme.partition("## Documentation")[0]):
        assert "|---" not in re.sub(r"<!--[\w-]+-->.*?<!--/-->", "", text, flags=re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_another_figure_or_a_missing_one_is_noticed(page):
    trial = TABLES["dirty"].rows[0].trials(OURS)[1]
    assert filled(page.read_text(), ROWS | {trial: ROWS[trial] | {"accuracy": "80.00"}}) != page.read_text()
    with pytest.raises(HealSplitError, match="lacks"):
        filled(page.read_text(), {key: row for key, row in ROWS.items() if key != trial})


def test_the_file_is_written_back_as_it_was(tmp_path):
    measured.write(ROWS, tmp_path / "copy.csv")
    assert (tmp_path / "copy.csv").read_bytes() == measured.FILE.read_bytes()


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ([81, 86, 91], [80, 85, 90], "+1.0"),  # The seeds differ widely, and the gap does not.
        ([80, 85, 90], [81, 86, 91], "**-1.0**"),
        ([80.2, 85.2, 90.2], [80, 85, 90], "tie"),
        ([80, 81, 82], [80, 80, 80], "tie"),  # Twice the standard error is 2 / sqrt(3) = 1.15.
        ([80.2, 81.2, 82.2], [80, 80, 80], "+1.2"),
        ([83, 81, 80.5], [80], "tie"),
        ([83, 70, 72], [80], "**-5.0**"),
    ],
)
def test_a_lead_must_stand_clear_of_the_seeds(ours, theirs, expected):
    assert lead(Score(OURS, ours), Score(OURS, theirs)) == expected


def test_cells_show_the_mean_and_the_spread_and_the_best_rival_is_the_highest():
    several, one, none = Score(OURS, [80, 82, 84]), Score(OURS, [82.54]), Score(OURS, [])
    assert [str(several), str(one), str(none)] == ["82.0±2.0", "82.5", ""]
    assert best([several, one, none]) is one and best([none]) is None
