"""What a release called stable, and the programs that it showed."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import torch

from healsplit_flwr import open_run
from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.defense import Defense, Healing
from healsplit_flwr.models.store import load_model
from healsplit_flwr.types import Record, Task, Verdict
from tests.release.harness import CLASSES, interface, main_server_command, read_lines, succeed

FIRST_RELEASE = pytest.mark.parametrize("home", ["0.1.0"], indirect=True)

EVERY_HOOK = """
from dataclasses import dataclass
from pathlib import Path

import torch

from healsplit_flwr.attacks import Attack, AttackContext, Overview
from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.types import Task


@dataclass(kw_only=True)
class EveryHook(Attack):
    log: str = ""

    def note(self, hook):
        with Path(self.log).open("a") as file:
            print(hook, file=file)

    def check(self, task):
        assert isinstance(task, Task) and (self.strength, self.share, self.start) == (1, 1, 1)
        self.note("check")

    def draw(self, rows, context):
        assert isinstance(context, AttackContext) and isinstance(context.defense, DefenseSettings)
        assert (context.round, context.task.size, context.settings.batch_size) == (1, 28, 32)
        assert context.start.keys() == context.halves.client.state_dict().keys()
        images, labels = context.data.batch(torch.randint(len(context.data), (2,), generator=context.rng))
        assert context.halves.server(context.halves.client(images)).shape == (len(labels), 3)
        context.memo["seed"] = int(context.shared_seed)
        self.note("draw")
        return super().draw(rows, context)

    def inputs(self, images, labels, context):
        assert images.shape == (len(labels), 1, 28, 28) and context.memo["seed"] == context.shared_seed
        self.note("inputs")
        return super().inputs(images, labels, context)

    def smashed(self, smashed, labels, context):
        assert smashed.shape == (len(labels), 64)
        self.note("smashed")
        return super().smashed(smashed, labels, context)

    def update(self, update, context):
        assert update.shape == (785 * 64,)
        self.note("update")
        return super().update(update, context)

    def collude(self, overview):
        assert isinstance(overview, Overview) and isinstance(overview.defense, DefenseSettings)
        assert (overview.honest.shape, overview.attackers) == ((4, 785 * 64), 1)
        self.note("collude")
        return overview.loss_gradient(overview.honest.mean(0))
"""


def _shown(lines):
    """Without the parts of `Defense` and `Healing` that only the main server uses, and no document shows."""
    inner = r"Defense\.mender|mendings|Healing[.(](\d+: )?(cases|intakes|teachers|root|votes)"
    return {line for line in lines if not re.search(inner, line)}


def test_no_command_flag_choice_setting_field_or_name_is_lost(expected):
    today, released = interface(), expected["interface"]
    released.pop("protocol", None)  # It is no promise any more, since all hosts run the same release.
    lost = {part: sorted(_shown(lines) - set(today[part])) for part, lines in released.items()}
    assert lost == {part: [] for part in lost}


def test_the_main_servers_command_keeps_its_arguments(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["healsplit-main-server", "main-server.toml", "--help"])
    with pytest.raises(SystemExit):
        main_server_command()
    assert "--check HOST:PORT" in capsys.readouterr().out


def test_the_defense_answers_in_the_stable_types():
    torch.manual_seed(0)
    labels = torch.arange(90) % 3
    records = {n: Record(6 * torch.eye(3, 16)[labels] + torch.randn(90, 16), labels) for n in "abcde"}
    records["e"] = Record(smashed=records["e"].smashed, labels=(labels + 1) % 3)
    defense = Defense(3, DefenseSettings(gan_steps=10, distill_steps=40), seed=1)
    healing = defense.heal(records, torch.nn.Linear(16, 3), substitute=True)
    assert isinstance(healing, Healing) and healing.verdicts["a"] == Verdict("kept")
    verdict = healing.verdicts["e"]
    assert (verdict.outcome, verdict.flagged) == ("healed", tuple(range(90))) and verdict.reason
    assert healing.records.keys() == {"e"} and healing.records["e"].take(torch.arange(2)).smashed.shape == (
        2,
        16,
    )
    assert healing.allowances["a"] == 1 and healing.substitutes["e"] <= len(healing.records["e"])
    dropped = defense.heal(records, torch.nn.Linear(16, 3), substitute=False)
    assert dropped.verdicts["e"].outcome == "excluded" and not dropped.records


@FIRST_RELEASE
def test_load_model_returns_the_halves_and_the_task(home):
    halves, task = load_model(home / "cnn/model.safetensors")
    assert task == Task(tuple(CLASSES), 1, 28, task.mean, task.std)
    smashed = halves.client(torch.zeros(2, 1, 28, 28))
    assert (smashed.shape, halves.server(smashed).shape) == ((2, 3, 14, 14), (2, 3))


@FIRST_RELEASE
def test_an_attack_gets_every_hook_with_all_that_it_may_know(home):
    Path("hooks.py").write_text(EVERY_HOOK)
    succeed(
        "run --dataset folder --data-dir images --clients 5 --rounds 1 --strategy fedavg --out run "
        "--model programs/models_1.py:halves --set image-size=28 --set channels=1 "
        f"--attack hooks.py:EveryHook --set attack-options.EveryHook.log={home / 'hooks'}"
    )
    assert [line["outcome"] for line in read_lines("run/verdicts.jsonl")] == ["kept"] * 5
    assert set(Path("hooks").read_text().split()) == {
        "check",
        "draw",
        "inputs",
        "smashed",
        "update",
        "collude",
    }


@FIRST_RELEASE
def test_the_example_model_attack_and_strategy_train_together(home):
    succeed(
        "run --dataset folder --data-dir images --clients 5 --rounds 2 --out run "
        "--model programs/models_1.py:halves --set image-size=28 "
        "--strategy programs/clipped_mean.py:ClippedMean --set strategy-options.factor=1.5 "
        "--attack programs/invert.py:Invert --set attack-options.Invert.strength=0.8"
    )
    poisoned = [line for line in read_lines("run/verdicts.jsonl") if line["attacker"]]
    assert len(poisoned) == 2 and all(line["poisoned"] == line["samples"] > 0 for line in poisoned)
    assert open_run("run").summary["accuracy"] > 0.8


def test_the_example_on_plain_tensors(home, capsys):
    runpy.run_path("programs/tensors.py")
    outcomes = [line.split()[1] for line in capsys.readouterr().out.splitlines()[:5]]
    assert outcomes == ["kept"] * 4 + ["healed"]


@FIRST_RELEASE
def test_the_script_for_exported_models_labels_as_the_release_did(expected, monkeypatch, capsys):
    succeed("export finished --out model.pt2")
    image = "unseen/dots/000.png"
    monkeypatch.setattr(sys, "argv", ["label.py", image])
    runpy.run_path("programs/models_2.py")
    label, confidence = capsys.readouterr().out.split()
    assert [label, pytest.approx(float(confidence), abs=3e-4)] == expected["predictions"]["finished"][image]
