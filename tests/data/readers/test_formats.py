"""No row merges, shifts or vanishes, and no file expands past the limits."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from healsplit_flwr.data.readers import formats
from healsplit_flwr.data.readers.tables import read_sheet, read_table
from healsplit_flwr.errors import HealSplitError


@pytest.fixture
def read(tmp_path):
    def call(text, name="t.csv"):
        (tmp_path / name).write_text(text)
        return read_sheet(tmp_path / name, ["label"])

    return call


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"Pressure\n(mmHg)",label\n120,a\n', {3: ["120", "a"]}),
        ('x\tlabel\n"No\ta\nyes\tb\n12"\ta\n', {2: ['"No', "a"], 3: ["yes", "b"], 4: ['12"', "a"]}),
        ('x\tlabel\n"No," he said\ta\n', {2: ['"No," he said', "a"]}),
        ('x\tlabel\n"two\nlines"\ta\n"q ""r"""\tb', {2: ["two\nlines", "a"], 4: ['q "r"', "b"]}),
        ('x,label\n"Hi, you\nthere",a\nbye,a\n', {2: ["Hi, you\nthere", "a"], 4: ["bye", "a"]}),
        (f"x,label\n{'a' * 200_000},b\n", {2: ["a" * 10_000, "b"]}),
    ],
    ids=range(6),
)
def test_each_row_stands_on_its_line(read, text, expected):
    assert {line: list(cells) for line, *cells in read(text).cells.itertuples()} == expected


@pytest.mark.parametrize("between", ["yes,b", "", "yes, please,b"])
def test_stray_quotation_marks_that_join_rows_are_named(read, between):
    with pytest.raises(HealSplitError, match="line 4: its quotation marks join the rows up to line 6"):
        read(f'x,label\none,a\ntwo,b\n"No,a\n{between}\n12",a\n')


def test_a_row_that_lacks_a_value_is_not_shifted(read):
    sheet = read("label,x,y\na,1,2\nb,3\n")
    assert len(sheet.cells) == 1 and [(b.line, b.cause) for b in sheet.bad] == [
        (3, "there are 2 values for 3 columns")
    ]


def test_a_wide_header(read):
    sheet = read(",".join([*(f"{n:040}" for n in range(3000)), "label"]) + "\n" + "1," * 3000 + "a\n")
    assert sheet.cells.shape == (1, 3001)


def test_only_a_visible_sheet_is_read_and_the_others_are_named(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        for name in ("draft", "basel", "zurich"):
            pd.DataFrame({"x": [1.0], "label": [name]}).to_excel(book, sheet_name=name, index=False)
        book.sheets["draft"].sheet_state, book.book.active = "hidden", 1
    sheet = read_sheet(path, ["label"])
    assert sheet.cells["label"].tolist() == ["basel"] and "and not 'draft', 'zurich'" in sheet.left_out[0]
    with pytest.raises(HealSplitError, match="Put all rows on one sheet"):
        read_table(path, ["label"])


def test_a_parquet_files_repeated_text_is_held_once(tmp_path):
    notes = pa.DictionaryArray.from_arrays([0] * 100, ["a" * 5000])
    pq.write_table(
        pa.table({"notes": notes, "label": [[1, 2]] * 100}), tmp_path / "t.parquet", store_schema=False
    )
    sheet = read_sheet(tmp_path / "t.parquet", ["label"])
    assert len({*map(id, sheet.cells["notes"])}) == 1 and not sheet.categories
    assert sheet.left_out == ["'label' in t.parquet holds lists or records, which are not read."]


@pytest.mark.parametrize("kind", ["plain", "delta", "rows", "xlsx"])
def test_what_expands_past_the_limits_is_refused(tmp_path, monkeypatch, kind):
    frame = pd.DataFrame({"label": [f"{'a' * 5000}{n}" for n in range(100)]})
    path = tmp_path / ("t.xlsx" if kind == "xlsx" else "t.parquet")
    if kind == "xlsx":
        frame.to_excel(path)
    else:
        encoding = "DELTA_BYTE_ARRAY" if kind == "delta" else "PLAIN"
        frame.to_parquet(path, use_dictionary=False, column_encoding=encoding)
    assert len(read_sheet(path, ["label"]).cells) == 100
    monkeypatch.setattr(formats, *(("MOST_ROWS", 99) if kind == "rows" else ("MOST_BYTES", 100_000)))
    with pytest.raises(HealSplitError, match="too large: a table may have"):
        read_sheet(path, ["label"])


def test_a_parquet_files_own_type_of_record_is_named(tmp_path):
    ranges = pd.arrays.IntervalArray.from_breaks([0, 1, 2])
    pd.DataFrame({"range": ranges, "label": ["a", "b"]}).to_parquet(tmp_path / "t.parquet")
    assert "'range' in t.parquet holds lists" in read_sheet(tmp_path / "t.parquet", ["label"]).left_out[0]


def test_neither_a_sheet_of_explanations_nor_styled_empty_rows_hide_the_data(tmp_path, monkeypatch):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        pd.DataFrame({"column": ["label", "x"], "meaning": "text"}).to_excel(
            book, sheet_name="notes", index=False
        )
        pd.DataFrame({"x": [1], "label": ["a"]}).to_excel(book, sheet_name="data", index=False)
        book.sheets["data"].cell(900, 1).number_format = "0.0"
    monkeypatch.setattr(formats, "MOST_CELLS", 1000)
    assert read_sheet(path, ["label"]).cells.to_numpy().tolist() == [[1, "a"]]
