"""Runs, sweeps, models and findings that a release stored."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from healsplit_flwr import HealSplitError, RunResult, audit, open_run
from healsplit_flwr.runtime.launch import new_settings
from tests.release.harness import (
    PLACEHOLDER,
    UNSEEN,
    Grid,
    export_answers,
    flatten,
    healsplit,
    predictions,
    read_json,
    read_lines,
    read_rows,
    read_toml,
    result_fields,
    settings_as_read,
    succeed,
    write_rows,
)

pytestmark = pytest.mark.usefixtures("home")

ROUNDING = 1e-4
"""The stored runs are small and smooth, so that processors differ by far less than this."""
PRINTED = 3e-4
"""`predict` prints four decimals."""
ABOUT = 0.05
"""How much accuracy a resumed run may lose, should a later release train in another way."""

KINDS = [("0.2.0", kind) for kind in UNSEEN]
PAIRS = [("0.1.0", "."), *KINDS]
"""Folders with a run `unfinished`, which played 2 rounds of 4, and with what the release made of it."""

each_kind = pytest.mark.parametrize(("home", "kind"), KINDS, indirect=["home"])
each_pair = pytest.mark.parametrize(("home", "pair"), PAIRS, indirect=["home"])


def only(release):
    return pytest.mark.parametrize("home", [release], indirect=True)


def assert_repeats(found, released, place=""):
    """Every value of the release's, bar those of the clock. A later release may add keys."""
    if isinstance(released, dict):
        for key, value in released.items():
            if key.partition(".")[0] not in ("time", "seconds", "work"):
                assert key in found, f"{place}/{key}"
                assert_repeats(found[key], value, f"{place}/{key}")
    elif isinstance(released, list):
        assert len(found) == len(released), place
        for number, value in enumerate(released):
            assert_repeats(found[number], value, f"{place}/{number}")
    else:
        wanted = pytest.approx(released, abs=ROUNDING) if isinstance(released, float) else released
        assert found == wanted, place


def about_as_printed(answers):
    return [[label, pytest.approx(confidence, abs=PRINTED)] for label, confidence in answers.values()]


def assert_predicts(found, released):
    assert list(found) == list(released) and list(found.values()) == about_as_printed(released)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_fixtures_hold_no_path_but_the_placeholder(request):
    stored = Path(__file__).parent / "fixtures" / request.node.callspec.params["home"]
    paths = [read_toml(path)["data-dir"] for path in stored.rglob("settings.toml")]
    assert paths and all(path.startswith(PLACEHOLDER) for path in paths)


@each_pair
def test_a_run_opens_with_the_settings_that_it_stored(pair):
    for run in (Path(pair, "finished"), Path(pair, "unfinished")):
        stored, read = flatten(read_toml(run / "settings.toml")), flatten(settings_as_read(run))
        assert {key: read[key] for key in stored} == stored
    assert_repeats(open_run(f"{pair}/finished").summary, read_json(f"{pair}/finished/summary.json"))
    with pytest.raises(HealSplitError, match="has not finished"):
        open_run(f"{pair}/unfinished")


@each_kind
def test_a_result_has_every_field_as_the_release_gave_it(home, expected, kind):
    result = open_run(f"{kind}/finished")
    assert isinstance(result, RunResult) and result.folder == home / kind / "finished"
    assert not result.model.training and not result.best_model.training
    assert_repeats(result_fields(result.folder, kind), expected[kind]["result"])
    totals = [line["seconds"]["total"] for line in read_lines(result.folder / "metrics.jsonl")]
    assert result.rounds["seconds.total"].tolist() == totals


@each_pair
def test_resuming_a_finished_run_shows_its_result_and_changes_nothing(pair):
    before, grid = contents(f"{pair}/finished"), Grid()
    accuracy = read_json(f"{pair}/finished/summary.json")["accuracy"]
    assert f"{accuracy:.1%}" in succeed(f"run --resume {pair}/finished", grid)
    assert grid.turns == 0 and before.items() <= contents(f"{pair}/finished").items()


@each_pair
def test_an_unfinished_run_continues_and_ends_about_as_well(pair):
    """It is stopped once more on the way, so that it also continues from a checkpoint of today's."""
    run, released = Path(pair, "unfinished"), read_json(f"{pair}/finished/summary.json")
    earlier = {log: read_lines(run / log) for log in ("metrics.jsonl", "verdicts.jsonl")}
    assert "healed" in {line["outcome"] for line in earlier["verdicts.jsonl"]}
    clients = len({line["client"] for line in earlier["verdicts.jsonl"]})
    code, output = healsplit(f"run --resume {run}", Grid(stop_after=clients + 2))
    assert code == 130 and "Resuming after round 2" in output
    assert "Resuming after round 3" in succeed(f"run --resume {run}")
    for log, lines in earlier.items():
        assert read_lines(run / log)[: len(lines)] == lines
    result = open_run(run)
    assert result.rounds.index.tolist() == [1, 2, 3, 4]
    assert result.summary["accuracy"] >= released["accuracy"] - ABOUT
    assert result.findings.empty == ("findings" not in released)
    if "best" in released:
        assert result.summary["best"]["round"] == result.rounds["validation_accuracy"][::-1].idxmax()


@pytest.mark.parametrize(
    ("home", "pair"), [("0.1.0", "."), ("0.1.0", "sweep"), ("0.2.0", "sweep")], indirect=["home"]
)
@pytest.mark.usefixtures("no_reports")
def test_what_is_resumed_ends_with_the_very_numbers_of_the_release(expected, pair):
    """The paper's variant and the baselines train as they did, step for step."""
    if pair == "sweep":
        succeed("sweep grid.toml --out sweep")
        for name, cell in expected["cells"].items():
            run = Path("sweep/cells", name)
            assert_repeats(read_lines(run / "metrics.jsonl"), cell["metrics"])
            assert_repeats(read_json(run / "summary.json"), cell["summary"])
        return
    runs = Path(pair, "unfinished"), Path(pair, "finished")
    succeed(f"run --resume {runs[0]}")
    for log in ("verdicts.jsonl", "metrics.jsonl"):
        assert_repeats(*(read_lines(run / log) for run in runs))
    assert_repeats(*(read_json(run / "summary.json") for run in runs))
    torch.testing.assert_close(*(load_file(run / "model.safetensors") for run in runs), rtol=0, atol=ROUNDING)


@only("0.2.0")
@pytest.mark.usefixtures("no_reports")
def test_a_finished_run_is_extended():
    before = open_run("table/finished").summary
    assert "Resuming after round 4" in succeed("run --resume table/finished --rounds 5")
    result = open_run("table/finished")
    assert result.rounds.index.tolist() == [1, 2, 3, 4, 5]
    assert result.summary["accuracy"] >= before["accuracy"] - ABOUT


@only("0.2.0")
def test_a_stored_run_is_not_resumed_on_labels_that_have_moved():
    rows = read_rows("patients.csv")
    Path("patients.csv").unlink()  # It is a link to the file that all tests share.
    write_rows("patients.csv", [row | {"label": rows[n - 1]["label"]} for n, row in enumerate(rows)])
    error, _ = healsplit("run --resume table/finished --rounds 5")
    assert "The data has changed" in error and open_run("table/finished").summary


@only("0.2.0")
def test_a_run_that_starts_from_a_stored_one_keeps_its_splits():
    assert new_settings({"start-from": "table/finished"}).split_by == "position"


def test_a_sweep_continues_in_the_middle_of_its_last_cell(expected):
    cells, grid = expected["cells"], Grid()
    finished = [contents(path.parent) for path in Path("sweep/cells").glob("*/summary.json")]
    (last,) = (path for path in Path("sweep/cells").iterdir() if not (path / "summary.json").exists())
    first_round, clients = read_lines(last / "metrics.jsonl"), len(read_lines(last / "verdicts.jsonl"))
    assert f"{len(cells)} of {len(cells)} cells are finished" in succeed("sweep grid.toml --out sweep", grid)
    assert grid.turns == 2 * clients and read_lines(last / "metrics.jsonl")[:1] == first_round
    assert all(cell.items() <= contents("sweep").items() for cell in finished)
    assert {path.name for path in Path("sweep/cells").iterdir()} == set(cells)
    assert open_run(last).summary["accuracy"] >= cells[last.name]["summary"]["accuracy"] - ABOUT


@each_pair
@pytest.mark.parametrize("state", ["finished", "unfinished"])
def test_a_run_is_reported(pair, state):
    run = Path(pair, state)
    succeed(f"report {run}")
    losses = [line["train_loss"] for line in read_lines(run / "metrics.jsonl")]
    assert [float(row["train_loss"]) for row in read_rows(run / "report/rounds.csv")] == pytest.approx(losses)
    assert "healsplit" in (run / "report/report.html").read_text()


def test_an_unfinished_sweep_is_reported():
    succeed("report sweep")
    rows = read_rows("sweep/report/cells.csv")
    found = {row["cell"]: float(row["accuracy"]) for row in rows if row["accuracy"]}
    summaries = Path("sweep/cells").glob("*/summary.json")
    assert found and found == pytest.approx({p.parent.name: read_json(p)["accuracy"] for p in summaries})
    assert "healsplit" in Path("sweep/report/report.html").read_text()


@only("0.1.0")
@pytest.mark.parametrize("run", ["finished", "cnn"])
def test_a_model_predicts_what_it_did(expected, run):
    assert_predicts(predictions(run), expected["predictions"][run])


@each_kind
def test_each_model_of_a_run_predicts_what_it_did_without_the_encoders_folder(expected, kind):
    Path("encoders").rename("elsewhere")
    released, inputs = expected[kind]["predictions"], UNSEEN[kind]
    assert_predicts(predictions(f"{kind}/finished", inputs), released["finished"])
    assert_predicts(predictions(f"{kind}/finished", inputs, "--best"), released["best"])
    assert_predicts(predictions(f"{kind}/unfinished", inputs), released["unfinished"])


@each_kind
def test_a_stored_export_answers_as_the_release_did(expected, kind):
    wrote = read_json(f"{kind}/finished/run.json")["versions"]["torch"]
    if wrote.split(".")[:2] != torch.__version__.split(".")[:2]:
        pytest.skip(f"an export is promised to load only with the torch that wrote it, which was {wrote}")
    about, answers = export_answers(f"{kind}/model.pt2", kind)
    assert about["format"] == 1 and answers == about_as_printed(expected[kind]["predictions"]["finished"])


@each_kind
def test_a_new_export_is_described_and_answers_like_the_stored_one(expected, kind):
    succeed(f"export {kind}/finished")
    about, answers = export_answers(f"{kind}/finished/model.pt2", kind)
    assert_repeats(about, expected[kind]["export"])
    assert answers == about_as_printed(expected[kind]["predictions"]["finished"])


@only("0.2.0")
def test_a_new_audit_has_the_stored_ones_form_and_finds_the_same_wrong_labels():
    found = audit("patients.csv", out="again", progress=False)
    assert flatten(read_json("audit/audit.json")).keys() <= flatten(read_json("again/audit.json")).keys()
    stored = read_rows("audit/findings/chur.csv")
    assert stored[0].keys() <= read_rows("again/findings/chur.csv")[0].keys()
    wrong = {(row["sample"], row["suggested_label"]) for row in stored if row["issue"] == "label"}
    again = set(zip(found["sample"].astype(str), found["suggested_label"], strict=True))
    assert len(wrong & again) > 0.8 * len(wrong)


@only("0.2.0")
@pytest.mark.usefixtures("no_reports")
def test_an_accepted_table_corrects_exactly_its_marked_rows():
    """The run must equal one on a table that was corrected by hand, whose columns fix sites and splits."""
    findings = read_rows("accepted.csv")
    decided = {int(row["sample"]): row["suggested_label"] for row in findings if row["accept"]}
    assert len(decided) < len(findings) and set(decided.values()) == {"", "well", "ill", "worse"}
    del decided[307], decided[424]  # Their only copies, 46 and 135, are marked too, so these stay.
    lines = enumerate(read_rows("patients.csv"), 2)  # The header is line 1.
    rows = [row | {"label": decided.get(line, row["label"])} for line, row in lines]
    write_rows("by-hand.csv", [row for row in rows if row["label"]])

    run = "run --config table/run.toml --strategy fedavg --rounds 1 --set correct-test=true"
    succeed(f"{run} --corrections accepted.csv --out corrected")
    succeed(f"{run} --data-dir by-hand.csv --out by-hand")
    found, wanted = (load_file(f"{name}/model.safetensors") for name in ("corrected", "by-hand"))
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)
    assert open_run("corrected").confusion.equals(open_run("by-hand").confusion)
