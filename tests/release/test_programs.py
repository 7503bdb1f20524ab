"""The programs of a release's documents and examples, as they stood then, on tiny data.

programs/PAGE_N is the Nth block of its language in docs/PAGE.md.
"""

import json
import re
import runpy
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tokenizers
import torch
from flwr.app import Context, RecordDict
from PIL import Image

import healsplit_flwr
from healsplit_flwr import open_run
from tests.helpers.tutorial import hub_cache, run_offline
from tests.release.harness import (
    CLASSES,
    TOPICS,
    Host,
    Nodes,
    can_isolate,
    load_export,
    read_lines,
    read_rows,
    read_toml,
    succeed,
    without_flower,
)

pytestmark = [
    pytest.mark.parametrize("home", ["0.2.0"], indirect=True),
    pytest.mark.usefixtures("reader", "no_reports"),
]

BRIEF = {"rounds": 2, "defense.gan-steps": 2, "defense.distill-steps": 10}
"""Added to every run of a program. The defaults would take minutes."""
FEW = {"clients": 5, "samples-per-round": 32}
FEW_IMAGES = FEW | {"dataset": "folder", "data-dir": "images", "image-size": 28, "channels": 1}
FEW_IMAGES |= {"model": "examples/models_1.py:halves"}
"""In place of the default data set and model."""
COMMAND = re.compile(r"^.*<<'END'\n(?s:.*?)^END$|^.+$", re.MULTILINE)
"""One line of a shell block, with its here-document if it has one."""


@pytest.fixture
def reader(home, monkeypatch):
    """What the documents expect their reader to have. Tiny models lie in folders of the hub models' names."""
    monkeypatch.setenv("HOME", str(home))
    Path("images").rename("photos")
    Path("images").symlink_to("photos")
    shutil.copytree("programs", "examples")
    shutil.copytree("encoders/image", "facebook/dinov2-small")
    shutil.copytree("encoders/text", "sentence-transformers/all-MiniLM-L6-v2")


def block(name):
    return Path("programs", name).read_text()


def shell(script, settings=None):
    """Run a shell block, with `healsplit` and `python` in this process. Return what `healsplit` printed."""
    outputs = []
    for command in COMMAND.findall(script.replace("\\\n", "")):
        if command.startswith("healsplit "):
            line, _, target = command.removeprefix("healsplit ").partition(" #")[0].partition(" > ")
            if line.startswith("run "):
                line += "".join(f" --set {key}={value}" for key, value in (BRIEF | (settings or {})).items())
            outputs.append(succeed(line.replace(" ~/", f" {Path.home()}/")))
            if target:
                Path(target).write_text(outputs[-1])
        elif command.startswith("python - "):
            exec(command.partition("\n")[2].removesuffix("END"), {})
        else:
            subprocess.run(["bash", "-ec", command], check=True)
    return outputs


def python(code, settings, monkeypatch, **names):
    """Run a block of Python that uses `names`. Return the results of the runs that it started."""
    results, run = [], healsplit_flwr.run

    def brief_run(**given):
        results.append(run(**given | BRIEF | settings))
        return results[-1]

    monkeypatch.setitem(vars(healsplit_flwr), "run", brief_run)
    with without_flower():
        exec(code, {"healsplit_flwr": healsplit_flwr, **names})
    return results


def runs():
    """The results of the runs that named no folder."""
    return [open_run(path) for path in Path("runs").iterdir()]


def stored_settings(result):
    return read_toml(result.folder / "settings.toml")


def test_the_tutorial_up_to_the_real_sites():
    for number in range(1, 6):
        shell(block(f"tutorial_{number}.sh"), {"image-size": 28, "learning-rate": 0.01})
    answers = [line.split("\t") for line in Path("answers.tsv").read_text().splitlines()]
    assert len(answers) == 600 and np.mean([Path(p).parent.name == label for p, label, _ in answers]) > 0.8
    assert Path("runs/photos/model.pt2").exists() and Path("runs/photos/findings/client-0.html").exists()
    assert {"sample", "issue", "suggested_label", "accept"} <= set(pd.read_csv("accepted.csv"))
    assert stored_settings(open_run("runs/corrected"))["corrections"].endswith("accepted.csv")
    assert open_run("runs/corrected").summary["accuracy"] > 0.8
    assert open_run("runs/dirty").sites["attacker"].all()


@pytest.mark.slow
@pytest.mark.skipif(not can_isolate(), reason="its fixed ports need a network namespace")
def test_the_tutorials_real_sites(home, monkeypatch):
    shutil.rmtree("bundles")  # The tutorial makes its own.
    monkeypatch.setenv("HOME", str(home.parent))  # A host links to the files of another home than its own.
    shutil.rmtree("facebook")  # A site reads no folder that its owner has not named.
    script = "".join(block(f"tutorial_{number}.sh") for number in (1, 6, 7))
    output = run_offline(home, hub_cache(home, "encoders/image"), script)
    assert "bern.csv" in output and open_run("runs/sites").summary["accuracy"] > 0.5


def test_the_audit_of_the_findings_page():
    shell(block("findings_1.sh"))
    (summary,) = Path("runs").glob("*/audit.json")
    assert sum(site["samples"] for site in json.loads(summary.read_text())["sites"].values()) == 600


def test_the_commands_for_texts_and_tables():
    Path("questions").mkdir()
    texts = pd.read_csv("questions.csv").rename(columns={"label": "category"})
    texts[:400].to_csv("questions/train.csv", index=False)
    texts[400:].to_csv("questions/test.csv", index=False)
    pd.read_csv("patients.csv").to_excel("patients.xlsx", index=False)
    shutil.copy("unseen.csv", "new-patients.csv")
    for_texts, for_table, predict = block("inputs_1.sh").splitlines()
    shell(for_texts, {"clients": 3})
    assert runs()[0].task.classes == tuple(TOPICS)
    shell(for_table, {"out": "RUN"})
    assert open_run("RUN").sites.index.tolist() == ["basel", "bern", "chur", "davos"]
    labels = [line.split("\t")[1] for line in shell(predict)[0].splitlines()]
    assert len(labels) == len(read_rows("unseen.csv")) and set(labels) <= {"well", "ill", "worse"}


def test_the_lines_for_an_exported_text_model(expected):
    succeed("export text/finished")
    model, extra = load_export("text/finished/model.pt2")
    texts = [line["text"] for line in read_lines("unseen.jsonl")]
    names = {"tokenizers": tokenizers, "torch": torch, "model": model, "extra": extra, "texts": texts}
    exec(block("inputs_1.py.txt"), names)
    released = [confidence for _, confidence in expected["text"]["predictions"]["finished"].values()]
    assert names["logits"].softmax(1).amax(1).tolist() == pytest.approx(released, abs=3e-4)


def test_the_script_for_an_exported_image_model(expected, monkeypatch, capsys):
    succeed("export image/finished --out model.pt2")
    image = "unseen/bars/001.png"
    monkeypatch.setattr(sys, "argv", ["label.py", image])
    runpy.run_path("programs/models_2.py")
    label, confidence = capsys.readouterr().out.split()
    released = expected["image"]["predictions"]["finished"][image]
    assert [label, pytest.approx(float(confidence), abs=3e-4)] == released


def test_the_runs_on_a_frame_and_on_arrays(monkeypatch):
    frame, y = pd.read_csv("patients.csv").drop(columns=["site", "split"]), np.arange(480) % 3
    x = np.random.RandomState(0).normal(size=(480, 3)) + 5 * np.eye(3)[y]
    names = {"frame": frame, "x": x[:400], "y": y[:400], "x_test": x[400:], "y_test": y[400:]}
    table, arrays = python(block("inputs_2.py.txt"), {"clients": 3}, monkeypatch, **names)
    assert table.predict(frame[5:9]).index.tolist() == [5, 6, 7, 8] and table.summary["accuracy"] > 0.6
    assert arrays.confusion.to_numpy().sum() == 80 and arrays.summary["accuracy"] > 0.8


def test_the_run_of_the_api_page(monkeypatch, capsys):
    (result,) = python(block("api_1.py"), FEW_IMAGES | {"clients": 10}, monkeypatch)
    assert str(result.summary["accuracy"]) in capsys.readouterr().out
    assert result.sites["attacker"].sum() == 3 and stored_settings(result)["defense"]["observe-only"]


def test_the_commands_for_a_strategy():
    shell(block("extending_1.sh"), FEW_IMAGES)
    chosen = {s["strategy"].rpartition(":")[2]: s["strategy-options"] for s in map(stored_settings, runs())}
    assert chosen == {"FedProx": {"proximal-mu": 0.1}, "ClippedMean": {"factor": 1.5}}
    assert all(result.rounds["train_loss"].is_monotonic_decreasing for result in runs())


def test_the_command_for_an_attack():
    shell(block("extending_2.sh"), FEW_IMAGES)
    (result,) = runs()
    attacked = [line for line in read_lines(result.folder / "verdicts.jsonl") if line["attacker"]]
    assert len(attacked) == 2 and all(line["poisoned"] == line["samples"] > 0 for line in attacked)


@pytest.mark.parametrize("source", ["extending_3.sh", "high_loss.py"])
def test_the_commands_for_a_detector_and_a_healer(source):
    command = re.search(r"^healsplit (.*\\\n)*.*", block(source), re.MULTILINE)[0]
    shell(
        command, FEW_IMAGES | {"samples-per-round": 0, "learning-rate": 0.0005, "batch-size": 16, "rounds": 3}
    )
    (result,) = runs()
    assert stored_settings(result)["defense"]["detector"].endswith("high_loss.py:HighLoss")
    assert result.sites.query("attacker")["kept"].item() < 3


def test_the_example_for_flower_datasets(monkeypatch):
    """That library downloads and is no dependency, so a stand-in deals out the drawn images."""
    paths = sorted(Path("images").glob("*/*.png"))
    rows = [{"image": Image.open(path).copy(), "label": CLASSES.index(path.parent.name)} for path in paths]
    data = SimpleNamespace(load_partition=lambda n: rows[n::20], load_split=lambda _: rows[19::20])
    library = SimpleNamespace(FederatedDataset=lambda **_: data, DirichletPartitioner=lambda *_, **__: None)
    for name in ("flwr_datasets", "flwr_datasets.partitioner"):
        monkeypatch.setitem(sys.modules, name, library)
    command = re.search(r"^healsplit .*", block("federated_dataset.py"), re.MULTILINE)[0]
    shell(command, {"strategy": "fedavg", "rounds": 1})
    (result,) = runs()
    assert result.sites.index.tolist() == [f"site-{number}" for number in range(10)]
    assert result.confusion.to_numpy().sum() == 30


def test_the_flower_app_catches_its_label_flipper(home, one_main_server, monkeypatch, capsys, caplog):
    one_main_server.close()  # Only one that starts after the next line finds the app's model.
    monkeypatch.syspath_prepend(folder := home / "examples/flower_app")
    try:
        client, server = (runpy.run_path(folder / f"{role}_app.py")["app"] for role in ("client", "server"))
        server(Nodes(client, 5), Context(1, 0, {}, RecordDict(), {"rounds": 4}))
    finally:
        sys.modules.pop("task", None)
    assert re.search(r"Round 4: client 100 (repaired|healed|excluded)", caplog.text)
    assert float(re.findall(r"Final accuracy: ([\d.]+)%", capsys.readouterr().out)[0]) > 60


@pytest.mark.slow
def test_the_command_for_the_flower_app(home):
    with closing(Host(home / "host")) as host:
        output = host.run(f"cd ../examples/flower_app\n{block('api_1.sh')}")
    assert float(re.findall(r"Final accuracy: ([\d.]+)%", output)[0]) > 75
