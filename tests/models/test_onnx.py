"""The ONNX file against `predict`, through the manual's own scripts."""

import io
import json
import re
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn

from healsplit_flwr import HealSplitError
from healsplit_flwr.config import load_settings
from healsplit_flwr.coordinator.model import fitted_to_model, prepare_model
from healsplit_flwr.models.onnx_export import export_onnx
from healsplit_flwr.models.store import save_backbone, save_model
from healsplit_flwr.runs.thresholds import Threshold
from healsplit_flwr.support.seeds import seeded
from tests.helpers.pretrained import shop_settings
from tests.helpers.rows import patients, questions, tiny_bert
from tests.release.harness import succeed

_SECTION = (Path(__file__).parents[2] / "docs/models.md").read_text().partition("### ONNX")[2]
OPENING, PHOTO, TEXT, ROW, ANSWER = re.findall(r"```python\n(.*?)```", _SECTION, re.S)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored(settings, threshold=None):
    """A model with random weights answers as variedly as a trained one."""
    start = prepare_model(fitted_to_model(load_settings(settings)))
    with seeded("onnx"):  # Some layers start at zero.
        for parameter in (*start.halves.client.parameters(), *start.halves.server.parameters()):
            if not parameter.any():
                torch.nn.init.normal_(parameter, std=0.1)
    if start.task.kind == "table":  # Its model begins with one answer for every row.
        with seeded(0):
            for parameter in (*start.halves.client.parameters(), *start.halves.server.parameters()):
                nn.init.normal_(parameter, std=0.05)
    save_backbone(Path(), start.halves, start.source, start.task)
    save_model(Path("model.safetensors"), start.halves, start.settings, start.task, threshold)
    return start


def printed(inputs):
    return pd.read_csv(io.StringIO(succeed(f"predict . {inputs} --probabilities")), sep="\t")


def assert_answers_as_predict(script, inputs, **given):
    succeed("export . --format onnx")
    exec(OPENING + script + ANSWER, given)
    expected = printed(inputs)
    assert given["labels"].tolist() == expected["label"].tolist()
    assert given["probabilities"] == pytest.approx(expected.iloc[:, 3:].to_numpy(), abs=1e-5)
    assert str(Path(__file__).parents[2]).encode() not in Path("model.onnx").read_bytes()
    return given


@pytest.mark.slow
@pytest.mark.parametrize("model", ["cnn", "vit"])
def test_a_photo(photos, vit, model):
    stored(shop_settings(photos, vit if model == "vit" else model, head="mlp"))
    path = min((photos / "bern/red").iterdir())
    assert_answers_as_predict(PHOTO, path, path=path)


@pytest.mark.slow
def test_texts_of_several_lengths():
    (texts := questions(60)).to_csv("texts.csv", index=False)
    stored({"dataset": "text", "data-dir": "texts.csv", "model": str(tiny_bert(Path("bert"))), "head": "mlp"})
    assert_answers_as_predict(TEXT, "texts.csv", texts=texts["text"].tolist())


def test_raw_rows_under_a_threshold():
    known = patients(400).assign(**{"Ward Name": ["Große Au", "a+b (1)", "Zürich", "007"] * 100})
    known["seen"] = pd.date_range("2020-01-01", periods=400).strftime("%Y-%m-%d")
    known.to_csv("known.csv", index=False)
    wards = [" GROSSE  au", "große au", "A+B (1)", "aab 1", "ZU\u0308RICH", "7", "007", "", " N/A ", "new"]
    known.head(40).assign(**{"Ward Name": wards * 4}).drop(columns=["site", "label"]).to_csv(
        "new.csv", index=False
    )
    settings = {"dataset": "table", "data-dir": "known.csv", "clients": 3}
    stored(settings)
    threshold = Threshold("ill", float(printed("new.csv")["probability_ill"].quantile(0.7)))
    start = stored(settings, threshold)
    found = assert_answers_as_predict(ROW, "new.csv", path="new.csv")
    assert (found["labels"] == "ill").sum() == 12 and found["about"]["threshold"] == vars(threshold)
    assert json.loads(start.task.layout)["ward_name"]["categories"]
    known.assign(age="<18").to_csv("bounds.csv", index=False)
    with pytest.raises(ValueError, match="<18"):
        exec(OPENING + ROW, {"path": "bounds.csv"})


def test_a_wrong_ending_and_a_missing_library_are_named(task, monkeypatch):
    with pytest.raises(HealSplitError, match=r"ends in \.onnx"):
        export_onnx(Path("model.pt2"), None, task)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(HealSplitError, match="needs the extra onnx"):
        export_onnx(Path("model.onnx"), None, task)
