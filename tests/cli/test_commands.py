"""What the command does before any process starts."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from healsplit_flwr.attacks.registry import ATTACKS
from healsplit_flwr.cli import main
from healsplit_flwr.cli.listing import registered
from healsplit_flwr.config.choices import choices
from healsplit_flwr.data.registry import DATASETS
from healsplit_flwr.models import MODELS
from healsplit_flwr.runtime import launch as run
from healsplit_flwr.strategy.registry import STRATEGIES


@pytest.fixture
def healsplit(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run, "flwr_run", lambda *_, **__: pytest.fail("Flower was started"))

    def call(line):
        monkeypatch.setattr(sys, "argv", ["healsplit", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code

    return call


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--strategy healspilt", "Did you mean 'healsplit'"),
        ("--attack dp+ps", "Unknown attack 'ps'"),
        ("--dataset minst", "Did you mean 'mnist'"),
        ("--model resnet", "Did you mean 'resnet18'"),
        ("--partition dirichelt", "Did you mean 'dirichlet'"),
        ("--set learning-rat=0.1", "Did you mean 'learning-rate'"),
        ("--set defence.rho=0.5", "Did you mean 'defense.rho'"),
        ("--set rounds", "Expected key=value"),
        ("--malicious-ratio 20", "Ratios are fractions"),
        ("--model no/such/folder", "neither a folder nor a Hugging Face id"),
        ("--set unfreeze=true", "is for a pretrained model"),
        ("--set augment=RandomHorizontalFlop", "Did you mean 'RandomHorizontalFlip'"),
        ("--set augment=RandomRotation", "degrees"),
        ("--set augment=FiveCrop", "must leave an image"),
        ("--set augment-options.RandomCrop.padding=2", "which augment does not name"),
        ("--start-from nowhere", "no model file"),
        ("--corrections nowhere.csv", "Cannot read the corrections"),
        ("--rounds 0", "'rounds'"),
        ("--rounds many", "'rounds'"),
        ("--set learning-rate=nan", "'learning-rate'"),
        ("--clients 5000", "only 3,600 training samples"),
        ("--config absent.toml", "Cannot read absent.toml"),
        ("--strategy median --set defense.observe-only=true", "cannot go with median"),
        ("--strategy fltrust --set root-samples=0", "root-samples"),
        ("--set bottleneck=1024 --set batch-size=4096", "limits.message-mb"),
        ("--set limits.samples=100", "limits.samples"),
        ("--resume nowhere", "not a run folder"),
        ("--resume nowhere --seed 3", "stored settings"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_created(healsplit, tmp_path, arguments, message):
    assert message in healsplit(f"run {arguments}")
    assert not list(tmp_path.iterdir())


def test_a_folder_with_anything_in_it_is_left_alone(healsplit, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "never overwritten" in healsplit("run --out .")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_list_has_a_line_for_every_choice(healsplit, capsys):
    assert healsplit("list") == 0
    lines = [line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines() if line.startswith(" ")]
    assert [name for name, _ in lines] == [*STRATEGIES, "none", *ATTACKS, *MODELS, *DATASETS]


def test_check_takes_a_runs_flags(healsplit, capsys):
    assert healsplit("check --clients 4 --partition q") == 0
    assert "client-3" in capsys.readouterr().out
    assert "Unknown attack" in healsplit("check --attack lpp")


@pytest.mark.parametrize(
    ("line", "code", "shown"),
    [
        ("--help", 0, "Poison-resistant split federated learning"),
        ("run --help", 0, "Train a split model"),
        ("list", 0, "Strategies"),
        ("run --rounds 0", 1, "Error: Bad value '0' for 'rounds'"),
        ("run --strategy krun", 1, "Error: Unknown strategy 'krun'. Did you mean 'krum'?"),
        ("check --model cn", 1, "Error: Unknown model 'cn'. Did you mean 'cnn'?"),
        ("bench --attack lpp", 1, "Error: Unknown attack 'lpp'. Did you mean 'lp'?"),
    ],
)
def test_help_and_refusals_import_neither_torch_nor_flower(line, code, shown, tmp_path):
    command = [sys.executable, "-X", "importtime", "-c", "from healsplit_flwr.cli import main; main()"]
    done = subprocess.run(command + line.split(), cwd=tmp_path, capture_output=True, text=True)
    imported = {row.split("|")[-1].strip() for row in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "flwr"}
    assert done.returncode == code and shown in (done.stderr if code else done.stdout)


def test_the_listed_choices_are_the_registered_ones():
    assert choices() == registered(), "run `make choices`"


def test_there_is_a_version(healsplit, capsys):
    assert healsplit("--version") == 0
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert capsys.readouterr().out.split() == ["healsplit", project["version"]]
