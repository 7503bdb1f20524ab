"""Make the fixtures of the newest release, with that release's code. Older makers are in git's history.

Unpack the release without its tests/, and run this from a third folder:

    PYTHONPATH=RELEASE:CHECKOUT python -m tests.release.make CHECKOUT/tests/release/fixtures/VERSION

Fixtures that exist are never made again.
"""

import json
import os
import re
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import tomli_w
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import BertConfig, BertModel, ViTConfig, ViTModel

import healsplit_flwr
from tests.release import harness
from tests.release.harness import PLACEHOLDER, PORTS, SITES, TOPICS, UNSEEN, Grid, healsplit, succeed

RELEASE = Path(healsplit_flwr.__file__).parents[1]
CLIENTS = 4
COMMON = {
    "rounds": 4,
    "batch-size": 16,
    "learning-rate": 0.005,
    "root-samples": 30,
    # Round 3 uses the stored networks as they are, and round 4 trains them further.
    "defense": {"refresh-interval": 3, "gan-steps": 10, "distill-steps": 40},
}
ATTACKED = COMMON | {"clients": CLIENTS, "attack": "lp", "malicious-ratio": 0.25, "poison-ratio": 0.5}
SETTINGS = {
    # The table's wrong labels are in its file. The others come from an attack.
    "table": COMMON | {"dataset": "table", "data-dir": "patients.csv", "partition": "site"},
    "text": ATTACKED | {"dataset": "text", "data-dir": "questions.csv", "model": "encoders/text"},
    "image": ATTACKED | {"dataset": "folder", "data-dir": "images", "model": "encoders/image"},
}
GRID = [{"strategy": ["healsplit", "median"]}]
PAGES = ["api", "extending", "findings", "inputs", "models", "tutorial"]
DATA = ["images", "unseen", "unseen.*", "patients.csv", "questions.csv"]
LEFT_OUT = ["cache", "report", "__pycache__", "*.html", "*.log", "*.lock"]
SECRETS = ["*.key", "credential", "seed"]


def make_encoders():
    """Tiny pretrained models in the hub's format. They are stored, since torch may draw others one day."""
    torch.manual_seed(0)
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    vit = ViTConfig(image_size=28, patch_size=14, initializer_range=0.1, **shape)
    ViTModel(vit).save_pretrained("encoders/image")
    pixels = {"size": 28, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.25]}
    Path("encoders/image/preprocessor_config.json").write_text(json.dumps(pixels))
    words = ["[PAD]", "[UNK]", *" ".join(TOPICS.values()).split()]
    bert = BertConfig(vocab_size=len(words), max_position_embeddings=32, **shape)
    BertModel(bert).save_pretrained("encoders/text")
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save("encoders/text/tokenizer.json")


def stopping(*, after_rounds):
    """A grid that stops in the middle of the next round."""
    return Grid(stop_after=after_rounds * CLIENTS + 2)


def make_runs(kind):
    """KIND/finished is what the release makes of KIND/unfinished. Return what it says of the former."""
    finished, unfinished = f"{kind}/finished", f"{kind}/unfinished"
    Path(kind).mkdir()
    Path(kind, "run.toml").write_text(tomli_w.dumps(SETTINGS[kind]))
    assert healsplit(f"run --config {kind}/run.toml --out {unfinished}", stopping(after_rounds=2))[0] == 130
    shutil.copytree(unfinished, finished)
    succeed(f"run --resume {finished}")
    succeed(f"export {finished} --out {kind}/model.pt2")
    asked = {"finished": (finished, ""), "best": (finished, "--best"), "unfinished": (unfinished, "")}
    answers = {name: harness.predictions(run, UNSEEN[kind], flags) for name, (run, flags) in asked.items()}
    about, _ = harness.export_answers(f"{kind}/model.pt2", kind)
    return {"result": harness.result_fields(finished, kind), "predictions": answers, "export": about}


def make_sweep():
    """Stop in the last cell. Return what decides each cell's name, and what the release makes of it."""
    settings = SETTINGS["table"] | {"rounds": 3}
    Path("grid.toml").write_text(tomli_w.dumps({"settings": settings, "grid": GRID}))
    # The first cell takes three rounds, and two more turns of each client for the findings.
    assert healsplit("sweep grid.toml --out sweep", stopping(after_rounds=3 + 2 + 1))[0] == 130
    shutil.copytree("sweep", "continued")
    succeed("sweep grid.toml --out continued")
    cells = {}
    for path in sorted(Path("continued/cells").iterdir()):
        chosen = harness.chosen_settings(path)
        assert path.name.endswith(harness.cell_digest(chosen))
        summary, metrics = (
            harness.read_json(path / "summary.json"),
            harness.read_lines(path / "metrics.jsonl"),
        )
        cells[path.name] = {"chosen": chosen, "summary": summary, "metrics": metrics}
    shutil.rmtree("continued")
    return cells


def make_audit():
    """An audit of the table, and its findings as a user would mark them."""
    succeed("audit patients.csv --out audit")
    rows = [row for table in sorted(Path("audit/findings").glob("*.csv")) for row in harness.read_rows(table)]
    marked = [row | {"accept": "x" if number % 3 else ""} for number, row in enumerate(rows, 1)]
    # The user knows better than one suggestion.
    edited = next(row for row in marked if row["accept"] and row["issue"] == "label")
    (edited["suggested_label"],) = {"well", "ill", "worse"} - {edited["label"], edited["suggested_label"]}
    harness.write_rows("accepted.csv", marked)


def make_bundles():
    succeed(
        f"deploy init --coordinator localhost:{PORTS['gateway']} --control-port {PORTS['control']} "
        f"--main-server 127.0.0.1:{PORTS['main-server']} --rehearsal {' '.join(SITES)}"
    )


def drop_checkpoints():
    """They are most of the fixtures' size. A run keeps its newest if a test continues it, and else none."""
    for folder in Path().rglob("checkpoints"):
        continued = not (folder.parent / "summary.json").exists() or folder.parent == Path("table/finished")
        for path in sorted(folder.iterdir(), reverse=True)[1 if continued else 0 :]:
            path.unlink()


def copy_programs():
    """The examples, and each block of Python or shell that only the documents show."""
    programs = Path(shutil.copytree(RELEASE / "examples", "programs"))
    examples = [path.read_text() for path in programs.rglob("*.py")]
    for page in PAGES:
        text = (RELEASE / f"docs/{page}.md").read_text()
        # The Python of inputs.md uses names that it does not define, which the linter would refuse.
        for language, suffix in (("python", "py.txt" if page == "inputs" else "py"), ("sh", "sh")):
            for number, code in enumerate(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL), 1):
                if language == "sh" or not any(code in example for example in examples):
                    (programs / f"{page}_{number}.{suffix}").write_text(code)


def main(target):
    if target.exists():
        sys.exit(f"{target} exists, and a release's fixtures never change.")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name, chdir(name):
        home = Path.cwd()
        os.environ |= {"HEALSPLIT_CACHE": str(home / "cache"), "HF_HUB_OFFLINE": "1"}
        harness.draw_data(home)
        make_encoders()
        expected = {kind: make_runs(kind) for kind in SETTINGS}
        expected |= {"cells": make_sweep(), "interface": harness.interface()}
        Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
        make_audit()
        make_bundles()
        drop_checkpoints()
        copy_programs()
        shutil.copytree(home, target, ignore=shutil.ignore_patterns(*DATA, *LEFT_OUT, *SECRETS))
    harness.replace_in_files(target, str(home), PLACEHOLDER)
    for path in filter(Path.is_file, target.rglob("*")):
        folders = (home, RELEASE, Path(__file__).parents[2], Path(sys.prefix))
        assert not [folder for folder in folders if bytes(folder) in path.read_bytes()], path


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
