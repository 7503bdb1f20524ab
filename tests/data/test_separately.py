"""Whatever a run names, no row bears on how a site reads the others for its sums."""

import pandas as pd
import pytest
from PIL import Image

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.loading import forget_datasets, load_dataset, load_separately, patients
from healsplit_flwr.errors import HealSplitError


def load(path, dataset="table", **settings):
    return load_separately(DataSettings(dataset=dataset, data_dir=str(path), classes=("a", "b"), **settings))


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_cell_that_is_named_as_a_column_does_not_make_its_row_the_header(tmp_path, suffix):
    rows = [["Our ward", "", ""], ["name", "illness", "label"], ["Smith", "gout", "a"], ["Li", "flu", "b"]]
    table, path = pd.DataFrame(rows), tmp_path / f"rows.{suffix}"
    (table.to_csv if suffix == "csv" else table.to_excel)(path, header=False, index=False)
    assert sorted(load(path).values.cells) == ["illness", "name"]
    for name in ("Smith", "Jones"):
        with pytest.raises(HealSplitError, match="It has name, illness, label"):
            load(path, columns={"label": name})


def test_a_row_does_not_move_those_that_are_only_spelled_otherwise(tmp_path):
    def trained_on(name, codes):
        (tmp_path / name).write_text("code,label\n" + "".join(f"{code},a\n" for code in codes))
        data = load(tmp_path / name, test_ratio=0.4)
        return data.values.cells["code"][data.train].tolist()

    codes = [f"{'0' * zeros}1" for zeros in range(1, 30)]
    assert [code for code in trained_on("with.csv", ["1", *codes]) if code != "1"] == trained_on(
        "without.csv", codes
    )


def test_a_label_that_no_row_has_is_no_error(tmp_path):
    (path := tmp_path / "rows.csv").write_text("age,group,rare,label\n1,ann,,a\n2,bob,,b\n")
    data = load(path, columns={"label": "rare"})
    assert not len(patients(data, data.train)) and not len(data.values[data.train].cells["age"])


def test_data_whose_samples_or_patients_cannot_be_kept_apart_is_refused_unread(tmp_path):
    for dataset in ("arrays", "absent.py:load"):
        with pytest.raises(HealSplitError, match="must be images, texts or a table"):
            load(tmp_path, dataset)
    with pytest.raises(HealSplitError, match="would not be protected"):
        load(tmp_path, "manifest", columns={"group": "patient"})


def test_a_run_cannot_hide_the_patients_by_naming_the_whole_header_as_a_column(tmp_path):
    (path := tmp_path / "rows.csv").write_text("age,group,label\n1,ann,a\n2,ann,a\n")
    with pytest.raises(HealSplitError, match="It has age, group, label"):
        load(path, "text", columns=dict.fromkeys(("text", "label"), "age,group,label"))


def test_a_blank_column_is_read_like_one_with_a_value_under_the_owners_names(tmp_path):
    (path := tmp_path / "rows.csv").write_text("age,rare,label\n1,,a\n2,,b\n")
    assert not len(load(path, labels={"A": "a"}, columns={"label": "rare", "site": "label"}).train)


@pytest.fixture
def images(tmp_path):
    for number in range(20):
        (folder := tmp_path / "images" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), number).save(folder / f"{number}.png")
    return tmp_path / "images"


def trained_on(path, dataset):
    forget_datasets()
    data = load(path, dataset, test_ratio=0.5)
    return {data.name(index) for index in data.train}


def test_an_image_in_a_splits_folder_moves_no_other(images):
    before = trained_on(images, "folder")
    (images / "a/val").mkdir()
    Image.new("L", (2, 2), 99).save(images / "a/val/new.png")
    assert trained_on(images, "folder") == before and 0 < len(before) < 20


@pytest.mark.parametrize(
    "row",
    [
        "new.png,,,",
        "new.png,a,G0,",
        ",a,,",
        "new.png,a,g0,test",
        "new.png,\x01,,soon",
        "a\0,a,,",
        "new.png,a,,,more",
    ],
)
def test_a_faulty_row_of_a_manifest_costs_no_other(images, row):
    Image.new("L", (2, 2), 99).save(images / "new.png")
    lines = ["path,label,group,split", *(f"a/{n}.png,a,g{n}," for n in range(0, 20, 2))]
    (path := images / "list.csv").write_text("\n".join(lines))
    before = trained_on(path, "manifest")
    path.write_text("\n".join([*lines, row]))
    assert trained_on(path, "manifest") - {"new.png"} == before and before


def test_the_runs_label_does_not_choose_a_workbooks_sheet(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "ward.xlsx") as book:
        wider = pd.DataFrame({"name": ["Ann"] * 2, "result": ["a", "b"], "label": "a", "dose": 1})
        wider.to_excel(book, sheet_name="lab", index=False)
        pd.DataFrame({"group": ["p1"], "age": [40], "label": ["a"]}).to_excel(book, index=False)
    assert list(load(path).values.cells) == ["age"]
    with pytest.raises(HealSplitError, match="It has group, age, label"):
        load(path, columns={"label": "result"})


def test_one_cell_does_not_decide_how_the_others_are_spelled(tmp_path):
    rows = '{"code": 10000000000000000, "label": "a"}\n' * 3
    (path := tmp_path / "rows.jsonl").write_text('{"code": 1e16, "label": "a"}\n' + rows)
    assert load(path).values.columns["code"].tolist() == ["10000000000000000"] * 4


def test_a_site_and_a_coordinator_with_the_same_texts_test_on_the_same(tmp_path):
    table = pd.DataFrame({"text": [f"note {n % 150}" for n in range(300)], "label": ["a", "b"] * 150})
    table.assign(group=[f"P{n // 4}" * (n % 150 < 40) for n in range(300)]).to_csv(
        tmp_path / "t.csv", index=False
    )
    usual = load_dataset(DataSettings(dataset="text", data_dir=str(tmp_path / "t.csv")))
    assert len(usual.test) > 30 and sorted(usual.test) == sorted(load(tmp_path / "t.csv", "text").test)
