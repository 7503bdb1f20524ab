import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import typer
from PIL import Image
from typer.testing import CliRunner

from healsplit_flwr.cli.trained import export, predict
from healsplit_flwr.config.groups import ModelSettings
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models import build_halves
from healsplit_flwr.models.store import save_model
from healsplit_flwr.types import Task

TASK = Task(("01", "[red]light[/] :sun:"), 1, 28, (0.5,), (0.25,))
DARK, LIGHT = "01\t0.9820", "[red]light[/] :sun:\t0.9820"
"""Black and white normalize to -2 and 2, which puts the logits 4 apart."""

BRIGHTNESS = """
from torch import nn

def halves():
    client = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1, 1, bias=False), nn.Dropout())
    server = nn.Linear(1, 2, bias=False)
    client[2].weight.data.fill_(1)
    server.weight.data.fill_(1)[0] = -1
    return client, server
"""


@pytest.fixture(autouse=True)
def halves(tmp_path, monkeypatch):
    """Work in a folder with two images and a run that tells dark from light."""
    monkeypatch.chdir(tmp_path)
    Path("brightness.py").write_text(BRIGHTNESS)
    settings = ModelSettings(model="brightness.py:halves")
    halves = build_halves(settings, TASK, seed=0)
    save_model(Path("run/model.safetensors"), halves, settings, TASK)
    paint("black.png", "black")
    paint("white.png", "white")
    return halves


def paint(name, color):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (50, 30), color).save(name, "PNG")


def invoke(*arguments):
    app = typer.Typer()
    app.command()(export)
    app.command()(predict)
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_predict_prints_path_class_and_confidence_in_the_given_order():
    result = invoke("predict", "run", "white.png", "black.png")
    assert (result.exit_code, result.stderr) == (0, "")
    assert result.stdout == f"white.png\t{LIGHT}\nblack.png\t{DARK}\n"


def test_predict_searches_folders_for_images_across_batches():
    names = [f"scans/{index // 20}/{index:02}.PNG" for index in range(33)]
    for index, name in enumerate(names):
        paint(name, "black" if index % 3 else "white")
    Path("scans/notes.txt").write_text("not an image")
    Path("scans/._00.png").write_text("left by macOS")
    result = invoke("predict", "run", "scans")
    assert result.exit_code == 0
    assert result.stdout.splitlines() == [
        f"{name}\t{DARK if i % 3 else LIGHT}" for i, name in enumerate(names)
    ]


@pytest.mark.parametrize("bad", ["broken.png", "missing.png", "empty", "x" * 300])
def test_predict_names_what_it_cannot_read_and_labels_the_rest(bad):
    Path("broken.png").write_bytes(Path("black.png").read_bytes()[:50])
    Path("empty").mkdir()
    result = invoke("predict", "run", "black.png", bad, "white.png")
    assert result.exit_code == 1
    assert result.stdout == f"black.png\t{DARK}\nwhite.png\t{LIGHT}\n"
    assert bad in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse some of these names")
@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("[bold]café 1\u202fpm", "[bold]café 1\u202fpm"),
        ("a\tb\nc\x1b[0m.png", r"a\tb\nc\x1b[0m.png"),
        (b"caf\xe9.png", r"caf\udce9.png"),
    ],
)
def test_predict_keeps_any_file_name_in_its_column(name, shown):
    paint(os.fsdecode(name), "black")
    assert invoke("predict", "run", os.fsdecode(name)).stdout == f"{shown}\t{DARK}\n"


def test_predict_does_not_guess_with_a_diverged_model(halves):
    halves.server.weight.data.fill_(float("nan"))
    save_model(Path("run/model.safetensors"), halves, ModelSettings(model="brightness.py:halves"), TASK)
    result = invoke("predict", "run", "black.png")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "black.png: the model's output is not finite" in result.stderr


@pytest.mark.parametrize(("options", "out"), [((), "run/model.pt2"), (("--out", "new/m.pt2"), "new/m.pt2")])
def test_export_writes_the_model_and_says_where(options, out):
    result = invoke("export", "run", *options)
    assert (result.exit_code, result.stdout) == (0, f"Wrote {out}\n")
    logits = torch.export.load(out).module()(torch.full((1, 1, 28, 28), 255, dtype=torch.uint8))
    assert logits.tolist() == [[-2, 2]]


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("run/model.safetensors", "the run's own model"),
        ("run/../run/model.safetensors", "the run's own model"),
        ("link.pt2", "the run's own model"),
        ("run/new/../model.safetensors", r"ends in \.pt2"),
        ("run", r"ends in \.pt2"),
        ("black.png/model.pt2", "Cannot write"),
        ("x" * 300 + ".pt2", "Cannot write"),
    ],
)
def test_export_refuses_a_bad_destination_and_spares_the_runs_model(out, message):
    model = Path("run/model.safetensors")
    before = model.read_bytes()
    Path("link.pt2").symlink_to(model)
    with pytest.raises(HealSplitError, match=message):
        invoke("export", "run", "--out", out)
    assert model.read_bytes() == before


@pytest.mark.parametrize(("run", "message"), [("absent", "no model file"), ("black.png", "the run's folder")])
def test_something_other_than_a_run_is_refused(run, message):
    with pytest.raises(HealSplitError, match=message):
        invoke("export", run)
    with pytest.raises(HealSplitError, match=message):
        invoke("predict", run, "white.png")


def test_the_commands_are_defined_without_importing_torch():
    code = "import runpy, sys; runpy.run_path(sys.argv[1]); sys.exit('torch' in sys.modules)"
    command = [sys.executable, "-c", code, sys.modules[predict.__module__].__file__]
    assert subprocess.run(command, cwd=Path(__file__).parents[2], timeout=300).returncode == 0
