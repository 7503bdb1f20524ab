"""From a user's files to findings, and back into the next run."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import healsplit_flwr
from healsplit_flwr import HealSplitError, open_run
from healsplit_flwr.config import load_settings
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.runs.findings import file_stem
from healsplit_flwr.support.spreadsheet import from_cell, to_cell
from tests.helpers.local import LocalGrid, run_locally
from tests.helpers.pretrained import SHOPS, shop_settings
from tests.release.harness import succeed

WHOLE = {"test-ratio": 0, "validation-ratio": 0, "findings": "share"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def run(control, messy, vit, tmp_path_factory):
    return run_locally(control, tmp_path_factory.mktemp("run"), shop_settings(messy[0], vit, **WHOLE))


def assert_names(table, expected):
    found = dict(zip(table["sample"], table["issue"], strict=True))
    assert expected.items() <= found.items() and len(found) <= len(expected) + 12
    assert set(table["suggested_label"][table["issue"] == "label"]) == {"red"}


def test_each_site_learns_which_of_its_files_are_wrong(run, messy):
    result = open_run(run.path)
    assert_names(result.findings, messy[1])
    assert all(row.sample.startswith(row.site) for row in result.findings.itertuples())
    header, *rows = csv.reader((run.path / "findings/bern.csv").read_text().splitlines())
    assert header == ["sample", "label", "issue", "suggested_label", "score", "fingerprint"]
    assert rows == sorted(rows, key=lambda row: -float(row[4]))
    assert result.sites["dirty"]["bern"] == len(rows) / 120
    page = (run.path / "findings/bern.html").read_text()
    assert page.count('"image":') == len(rows) and r"\u003cb\u003e.png" in page and "<b>.png" not in page


def test_nothing_is_scored_on_a_users_own_data(control, messy, vit):
    output = succeed(
        f"run --dataset folder --data-dir {messy[0]} --partition site --model {vit} --rounds 1 --out run"
    )
    assert output.splitlines()[0].endswith("no attack.") and "unknown" in output
    for text in (output, Path("run/report/report.html").read_text().split("<main>")[0]):
        assert not any(word in text.lower() for word in ("recall", "known to be wrong", "honest", "n/a"))


@pytest.mark.parametrize(
    "changes", [{}, {"defense.observe-only": True}, {"defense.variant": "paper"}], ids=str
)
def test_a_model_from_scratch_judges_samples_that_no_round_drew(control, messy, changes):
    chosen = WHOLE | {"samples-per-round": 32, "image-size": 28, "rounds": 2} | changes
    result = open_run(run_locally(control, "run", shop_settings(messy[0], "cnn", **chosen)).path)
    wrong = {name for name, issue in messy[1].items() if issue == "label"}
    assert set(result.findings["sample"][result.findings["issue"] == "label"]) >= wrong
    assert sum(site["samples"] for site in result.summary["findings"]["sites"].values()) == 603


def test_evidence_follows_a_sample_when_files_come_and_go(control, photos):
    data = shutil.copytree(photos, "data")
    noise = [Path(data, f"bern/blue/a{number}.png") for number in range(12)]
    for number, path in enumerate(noise):
        Image.fromarray(np.random.default_rng(number).integers(0, 256, (28, 28, 3), np.uint8)).save(path)
    run_locally(control, "run", shop_settings(Path(data).resolve(), "cnn", **WHOLE | {"image-size": 28}))
    assert (open_run("run").findings["issue"] == "corrupt").sum() == 12
    for path in noise:
        path.unlink()
    succeed("run --resume run --rounds 4")
    assert "corrupt" not in set(open_run("run").findings["issue"])


def test_withheld_findings_leave_only_counts(control, messy, vit, run):
    folder = run_locally(control, "run", shop_settings(messy[0], vit, **WHOLE | {"findings": "withhold"}))
    assert not Path("run/findings").exists() and open_run("run").findings.empty
    assert folder.summary()["findings"]["sites"] == run.summary()["findings"]["sites"]


def test_a_site_that_fails_in_the_audit_is_named_and_the_others_go_on(control, messy, vit):
    def lose(order, reply):
        return None if order.client == "chur" and reply.metadata.message_type == "query.audit" else reply

    folder = run_locally(control, "run", shop_settings(messy[0], vit, **WHOLE), LocalGrid(tamper=lose))
    found = folder.summary()["findings"]
    assert list(found["missing"]) == ["chur"] and list(found["files"]) == [s for s in SHOPS if s != "chur"]


def test_audit_needs_no_run_and_no_sites(messy, vit):
    table = healsplit_flwr.audit(messy[0], model=vit, progress=False)
    assert_names(table, messy[1])
    output = succeed(f"audit {messy[0] / 'bern'} --model {vit} --out alone")
    rows = list(csv.DictReader(Path("alone/findings/all.csv").read_text().splitlines()))
    expected = {name.removeprefix("bern/") for name, issue in messy[1].items() if issue == "label"}
    assert {row["sample"] for row in rows if row["issue"] == "label"} == expected and "unknown" in output


def test_true_labels_score_the_findings_and_change_none(messy, vit):
    shutil.copytree(messy[0] / "bern", "data")
    Path("data/blue/<b>.png").rename("data/=1+1")
    files = [path.relative_to("data") for path in sorted(Path("data").rglob("*")) if path.is_file()]
    rows = [
        (path, path.parent.name or "blue", path.name.split("-")[1] if "-" in path.name else "red")
        for path in files
    ]
    for name, width in (("known", 3), ("unknown", 2)):
        with Path(f"data/{name}.csv").open("w") as file:
            csv.writer(file).writerows(row[:width] for row in [("path", "label", "true_label"), *rows])
    assert "7 labels known to be wrong: precision 100.0%, recall 100.0%" in succeed(
        f"audit data/known.csv --model {vit} --out a"
    )
    assert (
        "=1+1"
        in healsplit_flwr.audit("data/unknown.csv", model=vit, out="b", progress=False)["sample"].tolist()
    )
    assert Path("a/findings/all.csv").read_text() == Path("b/findings/all.csv").read_text()
    assert "\n'=1+1,blue,label,red," in Path("a/findings/all.csv").read_text()


def marked(run, site, separator=",", mark="x", header="accept"):
    first, *rows = csv.reader((run.path / f"findings/{site}.csv").read_text().splitlines())
    with Path(f"{site}.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(
            [[*first, header], [], *([*row, mark] for row in rows)]
        )
    return Path(f"{site}.csv").resolve()


def corrected(messy, vit, path):
    return load_dataset(
        load_settings(shop_settings(messy[0], vit, **WHOLE, corrections=str(path))).for_clients()
    )


@pytest.mark.parametrize(("separator", "mark", "header"), [(",", "x", "accept"), (";", "TRUE", "Accept ")])
def test_accepted_findings_relabel_and_leave_out(run, messy, vit, separator, mark, header):
    for site in ("bern", "chur"):
        marked(run, site, separator, mark, header)
    marked(run, "davos", mark="")
    shutil.copy(run.path / "findings/emmen.csv", ".")
    data = corrected(messy, vit, Path.cwd())
    labels = {data.name(index): data.task.classes[data.labels[index]] for index in data.train}
    assert labels["bern/blue/<b>.png"] == "red" and "chur/red/blank.png" not in labels
    assert "davos/red/copy.jpg" in labels and (messy[0] / "chur/red/blank.png").exists()


def test_the_next_run_finds_them_mended_and_spares_the_marked_file(control, run, messy, vit):
    folder = run_locally(
        control, "run", shop_settings(messy[0], vit, **WHOLE, corrections=str(marked(run, "bern")))
    )
    assert folder.summary()["findings"]["sites"]["bern"]["label"] == 0
    shutil.copy("bern.csv", "run/findings")
    succeed("run --resume run --rounds 4")
    assert Path("run/findings/bern.csv").read_bytes() == Path("bern.csv").read_bytes()
    assert Path("run/findings/bern.2.csv").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",accept", ",mine", "If 'mine' holds your marks"),
        (",accept", ",", "no column accept"),
        (",x", ",maybe", "line 3: accept is 'maybe'"),
        (",red,", ",crimson,", "'crimson' is not a class"),
        (",k", ",q", "fingerprint of 'bern/.*' is damaged"),
    ],
)
def test_a_mistake_in_the_corrections_is_named(run, messy, vit, old, new, message):
    path = marked(run, "bern")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(HealSplitError, match=message):
        corrected(messy, vit, path)


def test_names_stay_text_and_stay_in_their_folder():
    for text in ("=1+1", "'=1", "-x", "-1.5", "@a", "'plain"):
        assert from_cell(to_cell(text)) == text and (to_cell(text)[0] not in "=@" and to_cell(text) != "-x")
    assert [file_stem(name) for name in ("../up", "a.2", "Zürich")] == ["%2E%2E%2Fup", "a%2E2", "Zürich"]
