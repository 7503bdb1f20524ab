"""Each kind of input, from its data to findings, export and predict."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from flwr.app import Context, RecordDict
from tokenizers import Tokenizer

import healsplit_flwr
from healsplit_flwr import HealSplitError, open_run
from server_app.app import app
from tests.helpers.local import run_locally
from tests.helpers.rows import patients, questions, tiny_bert
from tests.release.harness import Grid, succeed

QUICK = {"rounds": 4, "defense.gan-steps": 5, "defense.distill-steps": 30, "findings": "share"}
OWN = """
import torch
from torch import nn
from torch.utils.data import TensorDataset

def data():
    def part(size):
        labels = torch.arange(size) % 3
        return TensorDataset(labels[:, None] * 4 + torch.randint(5, (size, 7)), labels)
    return {"train": {name: part(150) for name in "abcd"}, "test": part(60)}

def halves(shape, classes):
    return nn.Sequential(nn.Embedding(16, 8), nn.Flatten()), nn.Linear(8 * shape[0], classes)
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exported():
    succeed("export run")
    extra = {"healsplit.json": "", "tokenizer.json": ""}
    return torch.export.load("run/model.pt2", extra_files=extra).module(), extra


def predicted(path):
    return [
        (label, float(score))
        for _, label, score in map(str.split, succeed(f"predict run {path}").splitlines())
    ]


def as_answers(logits, extra):
    classes = json.loads(extra["healsplit.json"])["classes"]
    return [
        (classes[row.argmax()], pytest.approx(float(row.max()), abs=1e-3))
        for row in logits.detach().softmax(1)
    ]


def test_a_table_with_an_unusual_site_and_a_flipper(control):
    patients().to_csv("t.csv", index=False)
    chosen = QUICK | {"dataset": "table", "data-dir": "t.csv", "partition": "site", "rounds": 8}
    clean = run_locally(control, "clean", chosen).summary()
    assert clean["accuracy"] > 0.9 and not clean["clients"]["rounds_suspected"]
    attacked = run_locally(control, "run", chosen | {"attack": "lp", "malicious-ratio": 0.25}).summary()
    assert attacked["accuracy"] > 0.9 and attacked["clients"]["attackers_caught"] == 1
    assert attacked["findings"]["scores"]["recall"] > 0.8
    assert "pain: " in Path(f"run/findings/{attacked['clients']['attackers'][0]}.html").read_text()

    Path("new.csv").write_text("Pain;age;dose\nSharp;75;4,5\ndull;45;?\n")
    model, extra = exported()
    layout = json.loads(extra["healsplit.json"])["layout"]
    assert "casefold" in json.loads(extra["healsplit.json"])["rules"]["category"]
    assert list(layout) == ["age", "dose", "pain"] and layout["pain"]["categories"] == ["dull", "sharp"]
    assert predicted("new.csv") == as_answers(model(torch.tensor([[75, 4.5, 1], [45, torch.nan, 0]])), extra)
    assert [label for label, _ in predicted("new.csv")] == ["ill", "well"]
    assert "2 numbers and 1 categories" in succeed("check --dataset table --data-dir t.csv")


def test_texts_are_sent_once_and_healed(control, tmp_path):
    questions().rename(columns={"text": "body"}).to_csv("t.csv", index=False)
    chosen = QUICK | {"dataset": "text", "data-dir": "t.csv", "columns.text": "body", "clients": 4}
    chosen |= {
        "model": str(tiny_bert(tmp_path / "bert")),
        "attack": "lp",
        "malicious-ratio": 1,
        "poison-ratio": 0.35,
    }
    folder = run_locally(control, "run", chosen)
    assert folder.summary()["accuracy"] > 0.95 and folder.summary()["findings"]["scores"]["f1"] > 0.9
    assert folder.lines("metrics.jsonl")[1]["bytes"] < 300

    texts = ["lost card", "login code for the app on my phone", "debt"]
    Path("new.jsonl").write_text("\n".join(json.dumps({"body": text}) for text in texts))
    model, extra = exported()
    tokens = Tokenizer.from_str(extra["tokenizer.json"]).encode_batch(texts)
    logits = model(torch.tensor([t.ids for t in tokens]), torch.tensor([t.attention_mask for t in tokens]))
    assert predicted("new.jsonl") == as_answers(logits, extra)
    for changes, message in (
        ({"attack": "dp"}, "no meaning for texts"),
        ({"attack": "backdoor"}, "corner of an image"),
        ({"unfreeze": True}, "whole and frozen"),
    ):
        with pytest.raises(HealSplitError, match=message):
            run_locally(control, message, chosen | changes)


def test_a_users_own_datasets_of_tokens(control):
    Path("own.py").write_text(OWN)
    chosen = {"dataset": "own.py:data", "model": "own.py:halves", "partition": "site", "learning-rate": 0.02}
    summary = run_locally(
        control, "run", QUICK | chosen | {"attack": "lp", "malicious-ratio": 0.25}
    ).summary()
    assert summary["accuracy"] > 0.95 and summary["clients"]["attackers_caught"] == 1
    assert open_run("run").findings["sample"].str.match(r"train/[a-d]/\d+|test/\d+").all()
    tokens = np.array([[1] * 7, [10] * 7])
    assert open_run("run").predict(tokens)["label"].tolist() == ["0", "2"]
    assert exported()[0](torch.from_numpy(tokens)).argmax(1).tolist() == [0, 2]


def run_in_process(**settings):
    def flwr_run(config, *_, **__):
        app(Grid(), Context(1, 0, {}, RecordDict(), dict(config)))

    with mock.patch("healsplit_flwr.runtime.launch.flwr_run", flwr_run):
        return healsplit_flwr.run(progress=False, clients=3, rounds=6, strategy="fedavg", **settings)


def test_python_takes_frames_and_arrays():
    table = patients().drop(columns="site")
    result = run_in_process(dataset=table)
    answers = result.predict(table.drop(columns="label")[5:105])
    assert answers.index[0] == 5 and (answers["label"] == table["label"][5:105]).mean() > 0.9
    rng, labels = np.random.default_rng(0), np.arange(480) % 12
    cubes = rng.normal(size=(480, 3, 4)) + 6 * np.eye(12)[labels].reshape(-1, 3, 4)
    result = run_in_process(
        dataset={"train": (cubes[120:], labels[120:]), "test": (cubes[:120], labels[:120])},
        learning_rate=0.01,
    )
    assert result.summary["accuracy"] > 0.9 and result.task.classes[10] == "10"
    assert (open_run(result.folder).predict(cubes)["label"] == labels).mean() > 0.9


def test_audit_reads_a_frame_and_names_rows_by_its_index():
    table = patients().set_axis([f"p{number}" for number in range(800)])
    moved = table.index[(table["age"] > 72) & (table["pain"] == "sharp")][::5]
    table.loc[moved, "label"] = "well"
    found = healsplit_flwr.audit(table, progress=False)
    assert len(set(found["sample"][found["issue"] == "label"]) & set(moved)) > 0.8 * len(moved)
