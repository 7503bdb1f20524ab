"""Tables and texts as people save them."""

import sys

import numpy as np
import pytest

from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.runs.migrations import implied_settings
from tests.helpers.rows import patients, questions

TABLE = patients(60)


def contents(data):
    columns = {
        name: np.nan_to_num(v, nan=-1).tolist() if v.dtype != object else v.tolist()
        for name, v in data.values.columns.items()
    }
    return columns, data.labels.tolist(), data.sites.tolist()


def csv(path, before="", **options):
    path.write_text(before + options.pop("table", TABLE).to_csv(index=False, **options), encoding="utf-8")


SAVED = {
    "semicolons.csv": lambda path: csv(path, sep=";", decimal=",", na_rep="NA"),
    "quoted-commas.csv": lambda path: csv(path, decimal=",", na_rep="?"),
    "title.csv": lambda path: csv(path, "\ufeffPatients, by label and site\r\n\r\n", lineterminator="\r\n"),
    "reordered.tsv": lambda path: csv(path, sep="\t", table=TABLE.iloc[:, ::-1].rename(columns=str.upper)),
    "lines.jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "columns.parquet": lambda path: TABLE.iloc[np.arange(60)].to_parquet(path, index=True),
    "sheet.xlsx": lambda path: TABLE.to_excel(path, index=False, startrow=2, startcol=1),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_table(tmp_path, load, name):
    csv(tmp_path / "clean.csv")
    SAVED[name](tmp_path / name)
    clean = contents(load("table", tmp_path / "clean.csv"))
    assert contents(load("table", tmp_path / name)) == clean
    assert clean[0]["dose"] == TABLE["dose"].fillna(-1).tolist() and set(clean[0]) == {"age", "dose", "pain"}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("1.234,5", "2.000", [1234.5, 2000]),
        ("1,234.5", "2,000", [1234.5, 2000]),
        ("1.234", "2.000", [1.234, 2]),
        ("0,125", "1,250", [0.125, 1.25]),
    ],
)
def test_separators_in_numbers(tmp_path, load, first, second, expected):
    (tmp_path / "t.csv").write_text(f"x;label\n{first};a\n{second};b\n")
    assert load("table", tmp_path / "t.csv").values.columns["x"].tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x;label\n1,234;a\n2,500;b\n", "could mark decimals or thousands"),
        ("x;y;label\n1,5;2.5;a\n2;3;b\n", "one decimal mark"),
        ("x,class\n1,a\n", r"no column 'label'. It has x, class.*columns\.label"),
        ("x,x,label\n1,2,a\n", "line 1: two columns"),
        ("x,label,site\n1,a,Bern\n2,b,bern\n", "line 3: the site 'bern' differs from 'Bern'"),
        ("x,label\n", "no rows"),
        pytest.param(f"x,label\n1,{'a' * 1001}\n", "line 2: the label 'a+' is too long", id="long"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, load, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(HealSplitError, match=message):
        load("table", tmp_path / "t.csv")


def test_a_bad_row_is_named_with_its_line_and_can_be_skipped(tmp_path, load):
    (tmp_path / "t.csv").write_text(
        TABLE.to_csv(index=False) + "bern,old,1,dull,ill\nbern,50,1,dull,\nbern,50,1,dull,ill,7\n"
    )
    with pytest.raises(
        HealSplitError,
        match=r"(?s)3 of 63 rows.*line 62.*'old' is not a number.*line 63.*line 64.*columns.categories",
    ):
        load("table", tmp_path / "t.csv")
    assert len(load("table", tmp_path / "t.csv", skip_unreadable=True).labels) == 60


def test_ids_and_giveaways_are_warned_of_until_they_are_named(tmp_path, load):
    extra = {"patient": [f"p{n}" for n in range(60)], "row": range(60), "treated": TABLE["label"] == "ill"}
    csv(tmp_path / "t.csv", table=TABLE.assign(**extra))
    notes = [note.split(".")[0] for note in load("table", tmp_path / "t.csv").notes]
    assert notes == [f"The column '{n}' looks like an id" for n in ("patient", "row")] + [
        "The column 'treated' gives the label away"
    ]
    data = load("table", tmp_path / "t.csv", columns={"id": "Patient", "ignore": "row, treated"})
    assert not data.notes and data.name(3) == "p3"


def test_texts_in_a_folder_of_splits_under_other_names(tmp_path, load):
    table = questions(30).rename(columns={"label": "Category"})
    table.loc[0, "text"] = 'Two lines,\nand "quotes"'
    table[:20].to_csv(tmp_path / "train.csv", index=False)
    table[20:].to_json(tmp_path / "test.jsonl", orient="records", lines=True)
    data = load("text", tmp_path, columns={"label": "category"}, validation_ratio=0)
    assert (len(data.train), len(data.test)) == (20, 10) and data.task.classes == ("app", "card", "loan")
    assert [data.name(index) for index in sorted(data.train)[:2]] == ["train.csv:2", "train.csv:4"]
    assert data.values[min(data.train)].tobytes().rstrip(b"\0") == b'Two lines,\nand "quotes"'


@pytest.mark.parametrize(("name", "module"), [("t.xlsx", "openpyxl"), ("t.parquet", "pyarrow.parquet")])
def test_a_missing_reader_gives_its_install_command(tmp_path, load, monkeypatch, name, module):
    (tmp_path / name).write_text("damaged")
    with pytest.raises(HealSplitError, match="is damaged"):
        load("table", tmp_path / name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(HealSplitError, match=f"-m pip install {module.split('.')[0]}$"):
        load("table", tmp_path / name)


def test_each_file_of_a_folder_is_read_or_named(tmp_path, load):
    csv(tmp_path / "train.csv", table=TABLE[:50])
    csv(tmp_path / "dev.csv", table=TABLE[50:].drop(columns="pain"))
    csv(tmp_path / "test.csv", table=TABLE.drop(columns="label"))
    csv(tmp_path / "extra.csv")
    data = load("table", tmp_path)
    assert (len(data.labels), len(data.validation)) == (60, 10) and len(data.test)
    for named in ("a split: extra.csv", "test.csv has no labels", "files lack 'pain'"):
        assert named in " ".join(data.notes)


def test_a_type_is_declared_by_a_setting_or_by_the_file(tmp_path, load):
    TABLE.assign(ward=np.arange(60) % 3).astype({"ward": "category"}).to_parquet(tmp_path / "t.parquet")
    forms = load(
        "table", tmp_path / "t.parquet", columns={"categories": "Age", "ignore": "dose"}
    ).values.forms
    assert {name: form.type for name, form in forms.items()} == dict.fromkeys(
        ("age", "pain", "ward"), "category"
    )
    assert (
        load("table", tmp_path / "t.parquet", columns={"numbers": "ward"}).values.forms["ward"].type
        == "number"
    )
    with pytest.raises(HealSplitError, match="Did you mean 'age'"):
        load("table", tmp_path / "t.parquet", columns={"dates": "agee"})


def test_a_stored_run_meets_the_rows_that_it_was_split_on(tmp_path, load):
    rows = "".join(f"{n % 2},{n}.5,2024-01-{n % 28 + 1:02}\n" for n in range(40))
    (tmp_path / "train.csv").write_text(f"label,x,day\n{rows}0,<3,\n1,#DIV/0!,\n0,7\n1,8,soon\n")
    (tmp_path / "dev.csv").write_text("label,x,day\n0,1.5,\n")
    earlier = load("table", tmp_path, skip_unreadable=True, reading=implied_settings(2)["reading"])
    assert [bad.line for bad in earlier.skipped] == [42, 43] and len(earlier.labels) == 42
    current = load("table", tmp_path, skip_unreadable=True)
    assert [bad.line for bad in current.skipped] == [44, 45] and len(current.labels) == 43


@pytest.mark.parametrize("hidden", ["NA", -1.0])
def test_hidden_test_labels_and_an_overruled_split_are_named(tmp_path, load, hidden):
    csv(tmp_path / "train.csv", table=TABLE.assign(split="test"))
    csv(tmp_path / "test.csv", table=TABLE.assign(label=hidden))
    said = " ".join([*(data := load("table", tmp_path)).notes, *data.reading])
    for named in ("test.csv has no labels", "Not used: 'split'"):
        assert named in said


def test_one_table_in_two_formats_is_not_read_twice_except_by_a_stored_run(tmp_path, load):
    csv(tmp_path / "train.csv")
    TABLE.to_parquet(tmp_path / "train.parquet")
    with pytest.raises(HealSplitError, match=r"train\.csv, train\.parquet in .* look like copies"):
        load("table", tmp_path)
    assert len(load("table", tmp_path, reading="earlier").labels) == 2 * len(TABLE)
    (tmp_path / "train.parquet").rename(tmp_path / "train-2.parquet")
    assert len(load("table", tmp_path).labels) == 2 * len(TABLE)


def test_a_folders_only_table_is_the_data_whatever_its_name(tmp_path, load):
    csv(tmp_path / "child_dev_study.csv")
    assert len(load("table", tmp_path).labels) == 60
