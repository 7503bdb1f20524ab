"""Whole runs in which every site is dirty or most are hostile."""

import pytest
import torch
from PIL import Image

from healsplit_flwr import open_run
from healsplit_flwr.config import Settings, load_settings
from healsplit_flwr.coordinator.plan import plan_deployment, plan_simulation
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.report.terminal import show_summary
from healsplit_flwr.report.writing import write_report
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.runtime.launch import require_sound
from healsplit_flwr.simulation.runs import simulate
from tests.helpers.local import LocalGrid, run_locally

SMALL = {"clients": 6, "rounds": 4, "samples-per-round": 320, "evaluation-interval": 9}
SMALL |= {"defense.gan-steps": 10, "defense.distill-steps": 40}
DIRTY = SMALL | {"attack": "lp", "malicious-ratio": 1, "poison-ratio": 0.35}


def model_bytes(folder):
    return (folder.path / "model.safetensors").read_bytes()


def last_round(folder):
    lines = folder.lines("verdicts.jsonl")
    return [line for line in lines if line["round"] == lines[-1]["round"]]


@pytest.fixture(scope="module")
def dirty(control, tmp_path_factory):
    return run_locally(control, tmp_path_factory.mktemp("dirty"), DIRTY)


def test_wrong_labels_are_corrected_at_every_site(dirty, capsys):
    lines = last_round(dirty)
    right, changed, wrong = (
        sum(x[key] for x in lines) for key in ("relabeled_poisoned", "relabeled", "poisoned")
    )
    assert right > 0.75 * wrong and right > 0.85 * changed and dirty.summary()["accuracy"] > 0.88
    assert (open_run(dirty.path).sites["repaired"] >= 2).all()
    show_summary(dirty)
    assert "of the labels corrected" in capsys.readouterr().out
    assert "Labels corrected" in write_report(dirty.path).read_text()
    assert dirty.summary()["no_better_than_chance"] is False


def test_a_resumed_run_keeps_its_tables(control, dirty, tmp_path):
    def crash(order, reply):
        if order.round == 4:
            raise KeyboardInterrupt
        return reply

    with pytest.raises(KeyboardInterrupt):
        run_locally(control, tmp_path, DIRTY, LocalGrid(tamper=crash))
    simulate(LocalGrid(), RunFolder.open(tmp_path), control)
    assert model_bytes(RunFolder.open(tmp_path)) == model_bytes(dirty)


def test_observing_reports_corrections_and_trains_like_fedavg(control, tmp_path):
    settings = DIRTY | {"rounds": 2}
    observed = run_locally(control, tmp_path / "a", settings | {"defense.observe-only": True})
    plain = run_locally(control, tmp_path / "b", settings | {"strategy": "fedavg"})
    assert model_bytes(observed) == model_bytes(plain)
    assert any(line["relabeled"] and not line["applied"] for line in last_round(observed))


@pytest.mark.parametrize("attack", ["dp+sp", "sp"])
def test_corrupt_samples_are_left_out_at_every_site(control, tmp_path, attack):
    folder = run_locally(control, tmp_path, DIRTY | {"attack": attack, "rounds": 3})
    for line in last_round(folder):
        assert line["outcome"] == "repaired"
        assert line["flagged_poisoned"] > 0.9 * max(line["poisoned"], line["flagged"])


def test_clean_sites_are_left_alone_and_the_control_refits_too(control, tmp_path):
    settings = SMALL | {"attack": "none", "rounds": 2, "odd-site.sole-class": "9"}
    healed, refitted, plain = (
        run_locally(control, tmp_path / name, settings | {"strategy": name})
        for name in ("healsplit", "fedavg-refit", "fedavg")
    )
    assert {line["outcome"] for line in healed.lines("verdicts.jsonl")} == {"kept"}
    assert (
        min(healed.summary()["accuracy"], refitted.summary()["accuracy"]) > plain.summary()["accuracy"] + 0.02
    )
    assert set(refitted.summary()["detection"].values()) == {None}


@pytest.mark.parametrize(("attack", "outcome"), [("lp", "repaired"), ("wp", "excluded")])
def test_a_root_outweighs_a_hostile_majority(control, tmp_path, attack, outcome):
    folder = run_locally(
        control, tmp_path, SMALL | {"attack": attack, "malicious-ratio": 0.67, "defense.trust": "root"}
    )
    assert {(x["attacker"], x["outcome"]) for x in last_round(folder)} == {(True, outcome), (False, "kept")}
    assert folder.summary()["accuracy"] > 0.88


@pytest.mark.parametrize(("share", "words"), [(0.5, "took no side"), (0.67, "because it is the majority")])
def test_camps_are_reported_in_the_terminal_and_the_report(control, tmp_path, capsys, share, words):
    folder = run_locally(control, tmp_path, SMALL | {"attack": "lp", "malicious-ratio": share, "rounds": 1})
    summary = folder.summary()
    assert summary["camps"]["rounds"] == 1 and summary["clients"]["attackers"] in summary["camps"]["latest"]
    show_summary(folder)
    assert words in capsys.readouterr().err and words in write_report(folder.path).read_text()


def test_a_run_that_followed_a_hostile_majority_fails_and_accuses_nobody(control, tmp_path, capsys):
    hostile = {"clients": 5, "attack": "lp", "malicious-ratio": 0.6, "rounds": 2, "findings": "share"}
    folder = run_locally(control, tmp_path, SMALL | hostile)
    findings = folder.summary()["findings"]
    assert findings["labels"] == "withheld" and not any(site["label"] for site in findings["sites"].values())
    show_summary(folder)
    assert capsys.readouterr().out.startswith("The model is no better than chance")
    with pytest.raises(HealSplitError, match="split into camps"):
        require_sound(folder)


def test_resampling_trains_no_network(control, tmp_path):
    folder = run_locally(control, tmp_path, SMALL | {"strategy": "healsplit-resample", "rounds": 1})
    assert set(folder.summary()["substitutes"].values()) == {320}
    assert "teachers" not in folder.lines("metrics.jsonl")[0]


@pytest.fixture
def root_folder(tmp_path):
    digits = load_dataset(Settings())
    for row in digits.test[::25]:
        (folder := tmp_path / "root" / str(digits.labels[row])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(digits.values[row, 0]).save(folder / f"{row}.png")
    return tmp_path / "root"


@pytest.mark.parametrize("manifest", [False, True])
def test_a_coordinators_root_is_read_like_the_sites_data(root_folder, manifest):
    files = sorted(root_folder.glob("*/*.png"))
    if manifest:
        rows = "".join(f"{file.relative_to(root_folder)},{file.parent.name}\n" for file in files)
        (root_folder / "root.csv").write_text(f"path,label\n{rows}")
    chosen = {"attack": "none", "evaluation": "federated", "defense.trust": "root"}
    settings = load_settings(chosen, {"root-dir": str(root_folder / "root.csv" if manifest else root_folder)})
    plan = plan_deployment(settings, ["a", "b", "c"])
    expected = load_dataset(Settings()).subset([int(file.stem) for file in files])
    rows = torch.arange(len(files))
    found, wanted = (samples.batch(rows) for samples in (plan.root, expected))
    order = torch.cdist(wanted[0].flatten(1), found[0].flatten(1)).argmin(1)  # The root goes by content.
    torch.testing.assert_close([part[order] for part in found], list(wanted))
    assert plan.dataset is None and not plan.warnings and settings.for_clients().root_samples == 0


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"root-samples": 0}, "Set root-samples above 0, or root-dir"),
        ({"root-samples": 5}, "at least two classes"),
        ({"root-dir": "nowhere"}, "root-dir .*nowhere. It does not exist"),
        ({"defense.variant": "paper"}, 'needs variant = "full"'),
    ],
)
def test_a_root_that_cannot_work_is_refused_before_the_run(changes, words):
    with pytest.raises(HealSplitError, match=words):
        plan_simulation(load_settings({"defense.trust": "root"}, changes))
