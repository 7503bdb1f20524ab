"""Whole runs on a GPU. Each case takes another way through the code that moves tensors."""

import pytest
import torch

from healsplit_flwr.models.export import export_model
from healsplit_flwr.models.store import load_model
from tests.helpers.local import run_locally
from tests.helpers.pretrained import shop_settings, tiny_timm
from tests.helpers.rows import patients, questions, tiny_bert

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CUDA = {"device": "cuda", "findings": "share"}
DIGITS = {
    "noise": {"defense.measure-variance": True},
    "paper": {"defense.variant": "paper", "defense.tas": "uniform"},
    "all dirty": {"attack": "lp", "malicious-ratio": 1, "poison-ratio": 0.2},
    "root": {"attack": "lp+wp", "defense.trust": "root"},
    "adaptive": {"attack": "adaptive"},
    "ascent": {"attack": "wp-ascent"},
    "fltrust": {"attack": "lp", "strategy": "fltrust"},
    "backdoor": {"attack": "backdoor", "evaluation": "federated", "strategy": "healsplit-resample"},
    "light wire": {"mixed-precision": True, "wire-bits": 8, "window": 3, "augment": "RandomAutocontrast"},
    "fedprox": {
        "attack": "none",
        "strategy": "flwr.serverapp.strategy:FedProx",
        "strategy-options.proximal_mu": 0.01,
    },
    "shieldfl": {"attack": "none", "strategy": "shieldfl", "optimizer": "sgd", "learning-rate": 0.05},
}


def learn(control, out, settings, at_least):
    folder = run_locally(control, out, settings | CUDA)
    assert [line["reason"] for line in folder.lines("verdicts.jsonl") if line["outcome"] == "failed"] == []
    assert not folder.summary().get("findings", {}).get("missing")
    assert folder.summary()["accuracy"] > at_least
    return folder


@pytest.mark.parametrize("case", DIGITS)
def test_digits_are_learnt(control, tmp_path, case):
    learn(control, tmp_path, {"rounds": 3, "clients": 5} | DIGITS[case], 0.5)


@pytest.mark.parametrize(
    "changes", [{}, {"attack": "sp"}, {"attack": "backdoor"}, {"cut": "block1"}, {"unfreeze": True}]
)
def test_a_pretrained_model_learns_and_its_export_moves_to_the_gpu(control, tmp_path, photos, vit, changes):
    folder = learn(control, tmp_path / "run", shop_settings(photos, vit, **changes), 0.5)
    export_model(tmp_path / "model.pt2", *load_model(folder.path / "model.safetensors"))
    model = torch.export.load(tmp_path / "model.pt2").module()
    images = torch.randint(256, (3, 3, 32, 32), dtype=torch.uint8)
    expected = model(images)
    torch.testing.assert_close(model.to("cuda")(images.cuda()).cpu(), expected, atol=0.05, rtol=0.05)


def test_a_resnet_is_fine_tuned_on_the_server(control, tmp_path, photos):
    tiny_timm(tmp_path / "model", "resnet10t")
    settings = shop_settings(photos, tmp_path / "model", cut="block3") | {"image-size": 64}
    learn(control, tmp_path / "run", settings, 0.5)


def test_tables_and_texts_are_learnt(control, tmp_path):
    patients().to_csv(tmp_path / "rows.csv", index=False)
    questions().to_csv(tmp_path / "texts.csv", index=False)
    table = {"dataset": "table", "data-dir": str(tmp_path / "rows.csv"), "partition": "site", "rounds": 3}
    learn(control, tmp_path / "table", table, 0.8)
    text = {"dataset": "text", "data-dir": str(tmp_path / "texts.csv"), "clients": 4, "rounds": 3}
    learn(control, tmp_path / "text", text | {"model": str(tiny_bert(tmp_path / "bert"))}, 0.5)


def test_sums_are_made_from_features_that_the_gpu_encodes(control, tmp_path, photos, vit):
    sums = {"release": "sums", "privacy.epsilon": 100, "defense.trust": "root", "root-samples": 40}
    learn(control, tmp_path, shop_settings(photos, vit, **sums), 0.5)
