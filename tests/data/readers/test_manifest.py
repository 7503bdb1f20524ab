import unicodedata

import pytest

from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.preflight.inspection import inspect_dataset

CLEAN = """path,label,group,site,split
img/a.png,NA,p1,Zürich,train
img/b c.png,01,p1,Zürich,train
img/café.png,1,p2,Bern,test
img/d.png,1,p3,Bern,validation
"""


@pytest.fixture
def read(tmp_path, paint):
    for shade, name in enumerate(["a", "b c", "café", "d"]):
        paint(f"img/{name}.png", shade)

    def call(text, encoding="utf-8"):
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        return inspect_dataset(DataSettings(dataset="manifest", data_dir=str(tmp_path / "list.csv")))

    return call


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "header case": CLEAN.replace("path,label", "Path, LABEL "),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "title": "Skin study, 2024\n\n" + CLEAN,
    "backslashes": CLEAN.replace("/", "\\"),
    "padding": CLEAN.replace(",", " , "),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "quotes": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "other columns": CLEAN.replace("\n", ",note\n"),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_as_people_save_it(read, text):
    dataset = read(text).dataset
    assert dataset.task.classes == ("01", "1", "NA") and dataset.labels.tolist() == [2, 0, 1, 1]
    assert dataset.values[:, 0, 0, 0].tolist() == [0, 1, 2, 3]
    assert [rows.tolist() for rows in (dataset.train, dataset.test, dataset.validation)] == [[0, 1], [2], [3]]
    assert dataset.sites[dataset.train].tolist() == ["Zürich", "Zürich"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (CLEAN, "", "It is empty"),
        (CLEAN, "path,label\n", "no rows"),
        ("label", "class", "no column 'label'. It has path, class.*Name the columns path, label"),
        ("group", "Label", "line 1: two columns are named 'label'"),
        (",01,", ",,", "line 3: the column 'label' is empty"),
        (",01,", ",01\0,", "line 3: the label .* control character"),
        (",01,", ",\x1b[32m01,", "line 3: the label .* control character"),
        (",01,", ',"01,', "line 3: .*quotation marks"),
        (",01,", ",na,", "differ only in letter case"),
        ("b c", "b,c", "line 3: there are more values than columns"),
        ("b c", "./a", "line 3: .* is also on line 2"),
        ("p2", "p1", "line 4: the group 'p1' is in test here and in train on line 2"),
        ("p2", "P1", "line 4: the group 'P1' differs from 'p1'"),
        ("test", "", "line 4: the split is ''"),
    ],
)
def test_mistakes_are_named(read, old, new, message):
    with pytest.raises(HealSplitError, match=message):
        read(CLEAN.replace(old, new))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_refused(read, encoding):
    with pytest.raises(HealSplitError, match="not UTF-8"):
        read(CLEAN, encoding)


def test_every_bad_file_is_listed_by_its_line(read):
    found = read("Title\n" + CLEAN + "\n" + "".join(f"{number}.png,1,,,train\n" for number in range(30)))
    assert [(image.line, image.path.name) for image in found.unreadable] == [
        (number + 8, f"{number}.png") for number in range(30)
    ]


def test_groups_stay_on_one_side(read, paint):
    for number in range(60):
        paint(f"{number}.png")
    dataset = read("path,label,group\n" + "".join(f"{n}.png,{n % 2},p{n // 3}\n" for n in range(60))).dataset
    sides = [set(rows // 3) for rows in (dataset.train, dataset.validation, dataset.test)]
    assert all(sides) and sum(map(len, sides)) == 20
