"""An accepted finding reaches the sample that it was made for, or is refused."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from healsplit_flwr.api.in_memory import stored_data
from healsplit_flwr.data.accepted import read_accepted
from healsplit_flwr.data.loading import forget_datasets
from healsplit_flwr.errors import HealSplitError
from tests.helpers.rows import patients, questions

WHOLE = {"test_ratio": 0, "validation_ratio": 0}
TABLE = patients(60).assign(weight=np.arange(60) + 0.5)


@pytest.fixture
def read(tmp_path, load):
    def call(frame, corrections=None, **options):
        forget_datasets()
        frame.to_csv(tmp_path / "data.csv", index=False)
        if corrections is not None:
            corrections.to_csv(tmp_path / "accepted.csv", index=False)
            options["corrections"] = str(tmp_path / "accepted.csv")
        return load("text" if "text" in frame else "table", tmp_path / "data.csv", **WHOLE | options)

    return call


def accept(data, rows, issue="label"):
    """As a run would report these rows. The suggestion is the class before the sample's own."""
    classes = np.array(data.task.classes)
    return pd.DataFrame(
        {
            "sample": [data.name(row) for row in rows],
            "label": classes[data.labels[rows]],
            "issue": issue,
            "suggested_label": classes[data.labels[rows] - 1] if issue == "label" else "",
            "fingerprint": [str(data.fingerprints.of(row)) for row in rows],
            "accept": "x",
        }
    )


def relabeled(frame, data):
    return sorted(frame.index[frame["label"] != np.array(data.task.classes)[data.labels]])


def left_out(frame, data):
    return sorted(frame.index.delete(data.in_use))


@pytest.mark.parametrize("frame", [TABLE, questions(60)], ids=["table", "text"])
def test_corrections_follow_their_rows_through_sorting_insertion_and_deletion(read, frame):
    data = read(frame[:50])
    marks = pd.concat([accept(data, [3, 4, 20]), accept(data, [7], "outlier")])
    moved = frame.drop([0, 10]).sample(frac=1, random_state=0).iloc[:, ::-1]
    after = read(moved, marks)
    assert relabeled(moved, after) == [3, 4, 20] and left_out(moved, after) == [7]


def test_an_edited_or_deleted_row_is_refused_by_name(read):
    marks, edited = accept(read(TABLE), [3, 4, 20]), TABLE.assign(age=TABLE["age"] + (TABLE.index == 4))
    with pytest.raises(HealSplitError, match=r"line 3: the sample '6' has been changed.*2 of the 3.*'22'"):
        read(edited.drop(20), marks)


def test_a_row_that_was_relabeled_by_hand_is_refused_unless_it_has_the_suggested_label(read):
    frame = questions(30)
    marks = accept(read(frame), [0])
    mended, other = (
        frame.assign(label=frame["label"].where(frame.index > 0, new)) for new in ("app", "loan")
    )
    assert relabeled(mended, read(mended, marks)) == []
    with pytest.raises(HealSplitError, match="'2' has been relabeled"):
        read(other, marks)


def test_ids_that_were_numbered_anew_do_not_mislead(read):
    options = {"columns": {"id": "number"}}
    marks = accept(read(TABLE.assign(number=range(60)), **options), [3, 4])
    moved = TABLE[::-1].assign(number=range(60))
    assert relabeled(moved, read(moved, marks, **options)) == [3, 4]


@pytest.mark.parametrize("role", ["id", "ignore", "group"])
def test_a_column_may_be_set_aside_after_the_audit(read, role):
    frame = TABLE.assign(number=range(60))
    marks, moved = accept(read(frame), [3, 4]), frame[::-1]
    assert relabeled(moved, read(moved, marks, columns={role: "number"})) == [3, 4]


def test_of_equal_rows_only_the_accepted_ones_are_left_out_and_at_their_site(read):
    twin = TABLE.loc[[5]]
    frame = pd.concat([TABLE, twin, twin, twin.assign(site="chur")], ignore_index=True)
    data, moved = read(frame), frame[::-1]
    assert left_out(moved, read(moved, accept(data, [62], "duplicate"))) == [62]
    gone = left_out(moved, read(moved, accept(data, [60, 61], "duplicate")))
    assert len(gone) == 2 and set(gone) < {5, 60, 61}
    with pytest.raises(HealSplitError, match="a copy of the sample '7' has been removed"):
        read(TABLE, accept(data, [5], "duplicate"))


def test_an_image_is_followed_to_a_new_name_and_not_mistaken_for_its_successor(tmp_path, paint, load):
    for shade in range(6):
        paint(f"data/{'ab'[shade % 2]}/{shade}.png", shade)
    accept(load("folder", tmp_path / "data"), [0]).to_csv(marks := tmp_path / "marks.csv", index=False)

    def corrected():
        forget_datasets()
        data = load("folder", tmp_path / "data", corrections=str(marks), image_size=32, **WHOLE)
        return {data.name(row): "ab"[label] for row, label in enumerate(data.labels)}

    (tmp_path / "data/a/0.png").rename(tmp_path / "data/a/new.png")
    paint("data/a/0.png", 99)
    assert {"a/new.png": "b", "a/0.png": "a"}.items() <= corrected().items()
    (tmp_path / "data/a/new.png").unlink()
    with pytest.raises(HealSplitError, match=r"'a/0\.png' has been changed or removed"):
        corrected()


def test_a_table_without_fingerprints_goes_by_line_and_is_checked_by_its_labels(read):
    marks = accept(read(TABLE), list(range(0, 60, 6))).drop(columns="fingerprint")
    assert relabeled(TABLE, read(TABLE, marks)) == list(range(0, 60, 6))
    with pytest.raises(HealSplitError, match="no longer match"):
        read(pd.concat([TABLE[-1:], TABLE]), marks)


def test_a_row_that_was_copied_with_its_fingerprint_is_refused(read):
    marks = accept(read(TABLE), [3])
    with pytest.raises(HealSplitError, match="'9' has the fingerprint of '5'"):
        read(TABLE, pd.concat([marks, marks.assign(sample="9")]))


def test_the_test_set_stays_as_it_is_unless_that_is_asked_for(read):
    before = read(TABLE, test_ratio=0.3)
    marks = pd.concat([accept(before, list(range(30))), accept(before, list(range(30, 50)), "outlier")])
    after = read(TABLE, marks, test_ratio=0.3)
    assert after.test.tolist() == before.test.tolist() and "correct-test" in after.notes[-1]
    assert relabeled(TABLE, after) == sorted(set(range(30)) - set(before.test))
    assert left_out(TABLE, read(TABLE, marks, test_ratio=0.3, correct_test=True)) == list(range(30, 50))


def test_labels_that_a_spreadsheet_made_numbers_of_are_understood(read):
    frame = questions(30).replace({"label": {"app": "01", "card": "02", "loan": "03"}})
    marks = accept(read(frame), [1]).astype({"label": int, "suggested_label": float})
    assert relabeled(frame, read(frame, marks)) == [1]


def test_a_marked_workbook_in_a_folder_is_read_while_it_is_open(read, tmp_path, load):
    (folder := tmp_path / "findings").mkdir()
    data = read(TABLE)
    accept(data, [1]).to_csv(folder / "bern.csv", index=False)
    accept(data, [2]).drop(columns="accept").to_csv(folder / "chur.csv", index=False)
    accept(data, [2]).astype({"sample": int}).assign(accept=True).to_excel(
        folder / "chur.XLSX", engine="openpyxl", index=False
    )
    (folder / "~$chur.xlsx").write_bytes(b"Excel's lock")
    assert relabeled(TABLE, load("table", tmp_path / "data.csv", corrections=str(folder), **WHOLE)) == [1, 2]


def test_a_repeated_index_needs_the_fingerprint(tmp_path, load):
    frame, path = TABLE.set_axis([7, 7, *range(8, 66)]), tmp_path / "marks.csv"
    stored = stored_data(frame, label="label", text="text")["data-dir"]
    (marks := accept(load("table", stored), [0])).to_csv(path, index=False)
    assert relabeled(TABLE, load("table", stored, corrections=str(path), **WHOLE)) == [0]
    marks.drop(columns="fingerprint").to_csv(path, index=False)
    with pytest.raises(HealSplitError, match="several samples are named '7'"):
        load("table", stored, corrections=str(path))


def test_a_spreadsheet_that_cannot_be_read_is_not_passed_over(read, tmp_path, load):
    (folder := tmp_path / "findings").mkdir()
    accept(read(TABLE), [1]).to_csv(folder / "bern.csv", index=False)
    (folder / "chur.ods").write_bytes(b"PK")
    with pytest.raises(HealSplitError, match=r"chur\.ods cannot be read"):
        load("table", tmp_path / "data.csv", corrections=str(folder))


def test_a_finding_that_one_review_accepts_and_another_rejects_is_refused(read, tmp_path):
    marks = accept(read(TABLE), [3])
    (folder := tmp_path / "reviews").mkdir()
    marks.to_csv(folder / "bern-corrections.csv", index=False)
    marks.assign(accept="no").to_csv(folder / "bern-corrections (1).csv", index=False)
    with pytest.raises(HealSplitError, match="accepted here and rejected in"):
        read_accepted(folder)


@pytest.mark.parametrize("kind", ["table", "numbered", "text"])
def test_accepting_every_copy_of_a_duplicate_keeps_one(read, kind):
    frame = TABLE if kind != "text" else questions(60).assign(text=[f"Question {n}" for n in range(60)])
    twins = frame.loc[[5, 5, 9]]
    if kind == "text":
        twins = twins.assign(text=twins["text"].str.upper().str.replace(" ", "  "))
    frame = pd.concat([frame, twins], ignore_index=True)
    if kind == "numbered":
        frame["record"] = [f"R{n}" for n in frame.index]
    data = read(frame)
    after = read(frame, accept(data, [5, 60, 61, 9, 62], "duplicate"))
    gone = set(left_out(frame, after))
    assert len(gone & {5, 60, 61}) == 2 and len(gone & {9, 62}) == 1 and len(gone) == 3
    assert "leave out 3. Where all copies of a sample are accepted, one stays" in after.notes[-1]
    # The copy of 20 is at another site, and whoever calls a sample an outlier wants it gone.
    marks = pd.concat([accept(data, [5, 60, 20], "duplicate"), accept(data, [9, 62], "outlier")])
    assert left_out(frame, read(frame, marks)) == [5, 9, 20, 60, 62]


def test_a_look_alike_does_not_stand_in_for_the_last_copy(tmp_path, load):
    rng = np.random.default_rng(0)
    outline = np.kron(rng.integers(40, 216, size=(4, 4)), np.ones((8, 8)))
    shots = [(outline + rng.normal(0, 10, outline.shape)).astype(np.uint8) for _ in range(60)]
    for number, shot in enumerate([shots[0], *shots]):
        (folder := tmp_path / "data" / "ab"[number > 30]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(shot).save(folder / f"{number:02}.png")
    options = WHOLE | {"image_size": 32}
    accept(load("folder", tmp_path / "data", **options), [0, 1], "duplicate").to_csv(
        tmp_path / "marks.csv", index=False
    )
    data = load("folder", tmp_path / "data", corrections=str(tmp_path / "marks.csv"), **options)
    assert len(data.in_use) == 60 and len({0, 1} & {*data.in_use}) == 1


def test_of_a_photo_and_its_resized_copy_the_held_out_one_stays(tmp_path, load):
    rng, lines = np.random.default_rng(0), ["path,label,split"]
    for number in range(6):
        photo = Image.fromarray(rng.integers(256, size=(4, 4), dtype=np.uint8)).resize((64, 64))
        photo.save(tmp_path / f"{number}.png")
        lines.append(f"{number}.png,{'ab'[number % 2]},train")
    photo.resize((48, 48)).save(tmp_path / "copy.jpg")
    (listed := tmp_path / "list.csv").write_text("\n".join([lines[0], "copy.jpg,b,validation", *lines[1:]]))
    marks = accept(load("manifest", listed, test_ratio=0), [0, 6], "duplicate")
    marks.to_csv(tmp_path / "marks.csv", index=False)
    data = load("manifest", listed, test_ratio=0, corrections=str(tmp_path / "marks.csv"))
    assert sorted(map(data.name, data.in_use)) == [*(f"{n}.png" for n in range(5)), "copy.jpg"]
