"""A sentence encoder is read as its files say. The expected vectors come from each text alone, unpadded."""

import json
import re
import shutil
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import save_file
from torch.nn.functional import normalize

from healsplit_flwr.config import ModelSettings
from healsplit_flwr.data.cells import as_cell
from healsplit_flwr.data.kinds.text import as_bytes
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models import build_halves
from healsplit_flwr.models.export import export_model
from healsplit_flwr.models.hub.halves import with_backbone
from healsplit_flwr.models.store import load_model, save_backbone, save_model
from healsplit_flwr.types import Task
from tests.helpers.rows import tiny_bert

TEXTS = ["card pin lost", "loan rate month owe debt app", "Phone code"]
PROMPT = {"prompts": {"query": "atm screen "}, "default_prompt_name": "query"}


@pytest.fixture
def bert(tmp_path):
    return tiny_bert(tmp_path / "bert")


def describe(folder, pooling, *later, own=None, prompts=None):
    kinds = ["Pooling", *later]
    modules = [{"path": f"{n}_{kind}", "type": f"models.{kind}"} for n, kind in enumerate(kinds, 1)]
    files = {
        "modules.json": [{"path": "", "type": "models.Transformer"}, *modules],
        "1_Pooling/config.json": pooling,
        "2_Dense/config.json": {"activation_function": "torch.nn.modules.activation.Tanh"},
        "sentence_bert_config.json": own or {},
        "config_sentence_transformers.json": prompts or {},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))


def built(folder):
    settings = ModelSettings(model=str(folder))
    task = with_backbone(Task(("a", "b"), 0, 0, (), (), kind="text"), settings)
    return build_halves(settings, task, 0), settings, task


def assert_encodes(folder, pool, texts=TEXTS, kind=transformers.BertModel):
    model, tokenizer = (
        kind.from_pretrained(folder),
        tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json"),
    )
    tokens = [model(torch.tensor([tokenizer.encode(text).ids])).last_hidden_state[0] for text in texts]
    found = built(folder)[0].client(torch.from_numpy(as_bytes(TEXTS)))
    torch.testing.assert_close(found, normalize(torch.stack([pool(each) for each in tokens])))


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda tokens: tokens[0]),
        ({"pooling_mode": "lasttoken"}, lambda tokens: tokens[-1]),
        ({"pooling_mode": "weightedmean"}, lambda tokens: torch.arange(1.0, len(tokens) + 1) @ tokens),
        (
            {"pooling_mode": ["max", "mean_sqrt_len_tokens"]},
            lambda tokens: torch.cat([tokens.amax(0), tokens.sum(0) / len(tokens) ** 0.5]),
        ),
    ],
)
def test_its_own_pooling_replaces_the_mean_in_the_cache_too(bert, pooling, pool):
    assert_encodes(bert, lambda tokens: tokens.mean(0))
    describe(bert, pooling, "Normalize")
    assert_encodes(bert, pool)


@pytest.mark.parametrize("skipped", [0, 2])
def test_its_prompt_case_and_length_are_followed(bert, skipped):
    own = {"do_lower_case": True, "max_seq_length": 6}
    describe(bert, {"include_prompt": not skipped}, own=own, prompts=PROMPT)
    texts = ["atm screen card pin lost", "atm screen loan rate month owe", "atm screen phone code"]
    assert_encodes(bert, lambda tokens: tokens[skipped:].mean(0), texts)


def test_texts_without_a_token_are_encoded_alone_as_beside_others(bert):
    alone, beside = (
        built(bert)[0].client(torch.from_numpy(as_bytes(texts))) for texts in ([""], ["", *TEXTS])
    )
    torch.testing.assert_close(alone, beside[:1])


def test_e5_gets_the_prompt_of_its_model_card(tmp_path):
    texts = [f"query: {text}" for text in TEXTS]
    assert_encodes(tiny_bert(tmp_path / "e5-small-v2"), lambda tokens: tokens.mean(0), texts)


def test_t5_works_through_its_encoder_and_a_dense_layer(bert):
    config = transformers.T5Config(vocab_size=20, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    transformers.T5ForConditionalGeneration(config).save_pretrained(bert)
    describe(bert, {}, "Dense")
    dense = torch.nn.Linear(8, 5)
    save_file(dense.state_dict(prefix="linear."), bert / "2_Dense/model.safetensors")
    assert_encodes(bert, lambda tokens: dense(tokens.mean(0)).tanh(), kind=transformers.T5EncoderModel)


@pytest.mark.parametrize(
    ("pooling", "later", "message"),
    [
        ({"pooling_mode": "new"}, "Normalize", "the pooling"),
        ({}, "LSTM", "LSTM"),
        ({}, "Dense", "safetensors"),
    ],
)
def test_what_cannot_be_followed_is_refused(bert, pooling, later, message):
    describe(bert, pooling, later)
    with pytest.raises(HealSplitError, match=message):
        built(bert)


def test_the_manuals_use_of_an_export_agrees_with_the_stored_model(bert, tmp_path):
    describe(bert, {"pooling_mode": ["cls", "mean"]}, "Dense", own={"do_lower_case": True}, prompts=PROMPT)
    save_file(torch.nn.Linear(64, 8).state_dict(prefix="linear."), bert / "2_Dense/model.safetensors")
    halves, settings, task = built(bert)
    torch.nn.init.normal_(halves.server.head[2].weight)
    texts = ["CARD Pin", " " * 9 + "blocked \r\n" * 128 + "loan " * 100]
    expected = halves.server.eval()(halves.client(torch.from_numpy(as_bytes([*map(as_cell, texts)]))))
    save_model(tmp_path / "model.safetensors", halves, settings, task)
    save_backbone(tmp_path, halves, settings, task)
    shutil.rmtree(bert)

    export_model(tmp_path / "model.pt2", *load_model(tmp_path / "model.safetensors"))
    extra = {"healsplit.json": "", "tokenizer.json": ""}
    model = torch.export.load(tmp_path / "model.pt2", extra_files=extra).module()
    about = json.loads(extra["healsplit.json"])
    names = {
        "re": re,
        "tokenizers": tokenizers,
        "torch": torch,
        "extra": extra,
        "about": about,
        "model": model,
    }
    manual = (Path(__file__).parents[2] / "docs/models.md").read_text()
    (block,) = (
        code
        for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
        if "logits = model(torch" in code
    )
    exec(block, names := names | {"texts": texts})
    torch.testing.assert_close(names["logits"], expected, rtol=0, atol=1e-4)
