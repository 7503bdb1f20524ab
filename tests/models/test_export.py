import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from healsplit_flwr.config.groups import ModelSettings
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.readers.images import read_image
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models import build_halves
from healsplit_flwr.models.base import evaluating
from healsplit_flwr.models.export import export_model

WITHOUT_THE_PACKAGE = """
import sys
sys.modules["healsplit_flwr"] = sys.modules["torchvision"] = None  # Importing either now fails.
"""
RUN_EXPORTS = """
pixels = torch.load("pixels.pt")
models = {name: torch.export.load(f"{name}.pt2").module() for name in ("resnet18", "own")} | {"cnn": model}
torch.save({name: [model(pixels[:1]), model(pixels)] for name, model in models.items()}, "logits.pt")
print(json.dumps(about))
"""
OWN_SERVER = """
class Server(nn.Linear):
    def forward(self, smashed):
        logits = super().forward(smashed)
        return {}

def halves():
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(8), nn.Dropout()), Server(8, 3)
"""


def in_run_logits(halves, pixels, task):
    with evaluating(halves.client, halves.server), torch.no_grad():
        return halves.server(halves.client(kind_of(task).preparation()(pixels)))


def test_torch_alone_reproduces_the_runs_predictions(trained, own_model, task, snippets, tmp_path):
    models = {
        "cnn": trained(ModelSettings()),
        "resnet18": trained(ModelSettings(model="resnet18")),
        "own": trained(own_model(OWN_SERVER.format("logits.squeeze()"))),
    }
    for name, halves in models.items():
        export_model(tmp_path / ("model.pt2" if name == "cnn" else f"{name}.pt2"), halves, task)
        assert halves.client.training
    (tmp_path / "my_model.py").unlink()
    assert b"my_model.py" not in (tmp_path / "own.pt2").read_bytes()
    random = np.random.default_rng(0)
    pixels = torch.from_numpy(random.integers(256, size=(5, 3, 28, 28), dtype=np.uint8))
    torch.save(pixels, tmp_path / "pixels.pt")
    Image.fromarray(random.integers(256, size=(9, 40, 3), dtype=np.uint8)).save(tmp_path / "scan.png")

    command = [
        sys.executable,
        "-I",
        "-Xutf8",
        "-c",
        WITHOUT_THE_PACKAGE + snippets[1] + RUN_EXPORTS,
        "scan.png",
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=300)
    assert result.returncode == 0, result.stderr

    for name, (single, batch) in torch.load(tmp_path / "logits.pt").items():
        expected = in_run_logits(models[name], pixels, task)
        torch.testing.assert_close(batch, expected)
        torch.testing.assert_close(single, expected[:1])
    answer, about = result.stdout.splitlines()
    label, confidence = answer.split("\t")
    scan = in_run_logits(models["cnn"], read_image(tmp_path / "scan.png", task)[None], task).softmax(1)
    assert label == task.classes[scan.argmax()]
    assert float(confidence) == pytest.approx(scan.max().item(), abs=1e-4)
    assert json.loads(about) == {
        "format": 1,
        "classes": ["01", "NA", "nævus"],
        "channels": 3,
        "size": 28,
        "mean": [0.5, 0.4, 0.3],
        "std": [0.2, 0.25, 0.3],
        "interpolation": "bilinear",
        "kind": "image",
        "layout": None,
        "gray_bits": 0,
        "learned_from": [],
    }


def test_pixels_that_are_already_scaled_are_refused_not_mislabeled(own_model, task, tmp_path):
    halves = build_halves(own_model(OWN_SERVER.format("logits")), task, seed=0)
    export_model(tmp_path / "model.pt2", halves, task)
    model = torch.export.load(tmp_path / "model.pt2").module()
    with pytest.raises(RuntimeError, match="dtype"):
        model(torch.rand(2, 3, 28, 28))


@pytest.mark.parametrize(
    "returned",
    [
        "logits if logits.sum() > 0 else -logits",
        "-logits if len(logits) == 1 else logits",
        "-logits if logits.shape[0] == 1 else logits",
    ],
)
def test_a_model_that_branches_is_refused_and_nothing_is_written(own_model, task, tmp_path, returned):
    halves = build_halves(own_model(OWN_SERVER.format(returned)), task, seed=0)
    with pytest.raises(HealSplitError, match=r"Cannot export this model: .* must not branch"):
        export_model(tmp_path / "model.pt2", halves, task)
    assert not (tmp_path / "model.pt2").exists()


@pytest.mark.parametrize(
    "logits",
    [
        "logits",
        "logits + torch.no_grad()(lambda: smashed[:, :3] * torch.arange(3, device=smashed.device))()",
        "logits + torch.arange(3, device=smashed.device)",
        "logits * torch.tensor([1.0, 2.0, 3.0], device=smashed.device)",
        "logits + torch.ones(3).to(smashed.device) + logits.to(smashed.device, torch.float64).float()",
    ],
)
def test_an_export_runs_on_the_device_that_it_is_moved_to(trained, own_model, task, tmp_path, logits):
    """Like a GPU, the device `meta` refuses to mix its tensors with the CPU's."""
    export_model(tmp_path / "model.pt2", trained(own_model(OWN_SERVER.format(logits))), task)
    model = torch.export.load(tmp_path / "model.pt2").module().to("meta")
    answer = model(torch.zeros(2, 3, 28, 28, dtype=torch.uint8, device="meta"))
    assert answer.is_meta and answer.shape == (2, 3)
