import subprocess

import pytest

from healsplit_flwr.coordinator.plan import plan_simulation
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.runs.folder import RunFolder
from results.measured import figures_of
from results.peers import as_sent
from results.sweep import measure, pin_origin
from results.tables import NAMES, trials_of
from results.trials import DATA, Trial
from tests.helpers.local import run_locally
from tests.helpers.pretrained import shop_settings


def test_every_trial_has_valid_settings_of_its_own(tmp_path):
    trials = [trial for trial in trials_of(NAMES) if not trial.peer]
    assert len({trial.settings(tmp_path).model_dump_json() for trial in trials}) == len(trials)


def test_a_sweep_stays_with_its_code_and_its_processor(tmp_path):
    def commit(name, text):
        (tmp_path / name).write_text(text)
        for arguments in (
            ["add", name],
            ["-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-qm."],
        ):
            subprocess.run(["git", *arguments], cwd=tmp_path, check=True)

    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    (tmp_path / "healsplit_flwr").mkdir()
    commit("healsplit_flwr/a.py", "one")
    folder = RunFolder(tmp_path / "sweep")
    origin = pin_origin(folder, tmp_path, "this")
    commit("README.md", "Other words change no result.")
    assert pin_origin(folder, tmp_path, "this") == origin
    with pytest.raises(HealSplitError, match="begun on this"):
        pin_origin(folder, tmp_path, "another")
    commit("healsplit_flwr/a.py", "two")
    with pytest.raises(HealSplitError, match=f"differs from the commit {origin['commit']}"):
        pin_origin(folder, tmp_path, "this")
    (tmp_path / "healsplit_flwr/a.py").write_text("three")
    with pytest.raises(HealSplitError, match="Commit it first"):
        pin_origin(RunFolder(tmp_path / "new"), tmp_path, "this")


def test_another_tool_gets_the_labels_that_the_run_got(control, tmp_path, photos, vit):
    attack = {"attack": "lp-random", "malicious-ratio": 0.4, "poison-ratio": 0.3, "findings": "share"}
    run = run_locally(control, tmp_path, shop_settings(photos, vit, rounds=1) | attack)
    plan = plan_simulation(run.settings())
    features, labels, wrong = as_sent(plan)
    assert len(features) == len(labels) == len(plan.dataset.train)
    assert 0 < wrong.sum() == run.summary()["findings"]["scores"]["wrong"]
    assert float(figures_of(run.summary())["f1"]) == pytest.approx(
        100 * run.summary()["findings"]["scores"]["f1"], abs=0.01
    )


@pytest.mark.slow
def test_a_stopped_sweep_keeps_its_rows_and_goes_on(tmp_path, photos, monkeypatch):
    monkeypatch.setitem(DATA, "shops", (".", "dataset=folder partition=site clients=5 rounds=2 findings=off"))
    monkeypatch.setattr("results.sweep.pin_origin", lambda *_: {"commit": "abc"})
    trials, kept = [Trial("shops", "strategy=fedavg", seed) for seed in range(3)], []

    def stop(rows):
        kept.append(dict(rows))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        measure(trials, photos, tmp_path / "sweep", "cpu", stop)
    measure(trials, photos, tmp_path / "sweep", "cpu", kept.append)
    measure(trials, photos, tmp_path / "unbroken", "cpu", (unbroken := {}).update)
    assert 0 < len(kept[0]) < 3 and kept[0].items() <= kept[-1].items()
    assert kept[-1] == unbroken and unbroken.keys() == set(trials)
