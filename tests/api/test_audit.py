"""What `audit` says that it read, what it refuses to judge, and what it keeps of a DataFrame."""

import shutil

import huggingface_hub
import numpy as np
import pandas as pd
import pytest

from healsplit_flwr import HealSplitError, audit
from healsplit_flwr.api.in_memory import stored_data, value_types
from healsplit_flwr.api.value_types import index_names, restored
from healsplit_flwr.data.readers.tables import read_sheet
from healsplit_flwr.models.hub.files import MODULES
from tests.helpers.rows import patients, questions, tiny_bert


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (questions(60)["text"], r"'x' holds texts.*columns\.text"),
        ([f"scans/{n}.PNG" for n in range(60)], "'x' lists images"),
        ([f"ISIC_{n}" for n in range(60)], "each column looks like an id"),
    ],
)
def test_texts_and_images_are_not_taken_for_a_table(column, message):
    with pytest.raises(HealSplitError, match=message):
        audit(pd.DataFrame({"x": column, "idx": range(60), "label": np.arange(60) % 2}))


def test_texts_that_the_tokenizer_does_not_know_are_refused(tmp_path):
    with pytest.raises(HealSplitError, match="100% of their letters become its unknown token"):
        audit(questions(30).assign(text="อร่อยมาก"), model=tiny_bert(tmp_path / "bert"))


def test_a_frames_index_and_labels_survive_and_its_escape_codes_do_not(capsys):
    rng, true = np.random.default_rng(0), np.arange(300) % 2
    frame = pd.DataFrame({"x\x1b[31m": rng.normal(8 * true), "y": rng.normal(8 * true), "label": true})
    frame = frame.set_axis(np.arange(300)[::-1] // 2 + 1000)
    frame.iloc[::21, 2] = 1 - true[::21]
    frame = frame.astype(object)
    frame.iloc[3, 2], frame.iloc[5, 0] = None, "oops"
    found = audit(frame)
    wrong = found[found["issue"] == "label"]
    right = dict(zip(frame.index[::21], true[::21], strict=True))
    assert len(wrong) > 10 and wrong["sample"].map(right).tolist() == wrong["suggested_label"].tolist()
    printed = "".join(capsys.readouterr())
    assert "Auditing 298 rows of 2 numbers" in printed and "the DataFrame, row '1148'" in printed
    assert "the x\\x1b[31m 'oops'" in printed and "\x1b[31m " not in printed
    assert str(HealSplitError("a\x1b[2J\nb")) == "a\\x1b[2J\nb"


@pytest.mark.parametrize(
    ("index", "labels"),
    [
        (pd.Index(["007", "8"]), ["0", "1"]),
        (pd.date_range("2024-01-01", periods=2), [True, False]),
        (pd.Index([3, 1]), [pd.Interval(-0.5, 2.0), pd.Interval(2.0, 9.0)]),
        (pd.MultiIndex.from_arrays([["a", "b"], [1, 1], pd.date_range("2024", periods=2)]), [0.5, 1.0]),
    ],
)
def test_each_type_of_index_and_label_comes_back(index, labels):
    types = value_types(pd.DataFrame({"Label": labels}, index), label="label", named=False)
    back = restored(pd.DataFrame({"sample": index_names(index), "label": map(str, labels)}), types)
    assert (back["sample"].tolist(), back["label"].tolist()) == (index.tolist(), labels)


def test_a_frames_texts_arrive_whatever_they_hold(tmp_path):
    texts = ["a\rb", '"', "label", "nul\0", "\ud800"]
    stored = stored_data(pd.DataFrame({"text": texts, "label": 1}, dtype=object), label="label", text="text")
    assert read_sheet(tmp_path / stored["data-dir"], []).cells["text"].tolist() == ["a\nb", *texts[1:]]


def test_several_labels_for_a_sample_are_refused():
    with pytest.raises(HealSplitError, match="Multi-label"):
        audit(patients(30).assign(label=[["a", "b"], ["a"]] * 15))
    with pytest.raises(HealSplitError, match="Multi-label"):
        stored_data((np.zeros((4, 2)), np.eye(4)), label="label", text="text")


def test_arrays_and_a_table_beside_a_folder_or_with_a_path_are_audited_as_rows(tmp_path, capsys):
    x, y = np.random.default_rng(0).normal(size=(40, 2)).astype(np.longdouble), np.arange(40) % 2
    (tmp_path / "data/scripts").mkdir(parents=True)
    patients(50).assign(path=["left", "right"] * 25).to_csv(tmp_path / "data/train.csv", index=False)
    for data, size in (((x, y), 40), (tmp_path / "data", 50)):
        audit(data)
        assert f"Auditing {size} rows" in "".join(capsys.readouterr())
    with pytest.raises(HealSplitError, match="only rows of floats"):
        audit((np.zeros((40, 1, 28, 28)), y))


def test_a_cached_encoder_whose_pooling_cannot_be_looked_up_is_warned_of(tmp_path, monkeypatch, capsys):
    def unreachable(*_, **__):
        raise ConnectionError

    cached, revision = tmp_path / "hub/models--owner--bert", "0" * 40
    shutil.copytree(tiny_bert(tmp_path / "bert"), cached / "snapshots" / revision)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(revision)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", unreachable)
    audit(questions(30), model="owner/bert")
    assert "does not say how it pools" in "".join(capsys.readouterr())
    (cached / ".no_exist" / revision).mkdir(parents=True)
    (cached / ".no_exist" / revision / MODULES).touch()
    audit(questions(30), model="owner/bert")
    assert "does not say how it pools" not in "".join(capsys.readouterr())
