from pathlib import Path

import pytest

from healsplit_flwr.config import DefenseSettings, load_settings
from healsplit_flwr.coordinator.plan import check_names
from healsplit_flwr.defense import Defense
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.runs.checkpoints import Checkpoints
from healsplit_flwr.runs.folder import RunFolder
from healsplit_flwr.simulation.runs import simulate
from tests.helpers.digits import honest_records, mislabeled, trained_model
from tests.helpers.local import LocalGrid, run_locally

EXAMPLE = Path(__file__).parents[2] / "examples/high_loss.py"
PLUGINS = {"detector": f"{EXAMPLE}:HighLoss", "healer": f"{EXAMPLE}:Predicted"}
FAULTY = """
import torch
from healsplit_flwr.defense import Detector, Healer
from healsplit_flwr.types import Record
class Stranger(Detector):
    def detect(self, records, server_half): return {"nobody": torch.ones(3).bool()}
class Indices(Detector):
    def detect(self, records, server_half): return {"c0": torch.arange(3)}
class Crashing(Detector):
    def detect(self, records, server_half): 1 / 0
class Unstorable(Detector):
    def __init__(self): self.file = print
class Inflating(Healer):
    def heal(self, flagged, trusted, server_half): return trusted
class Inventing(Healer):
    def heal(self, flagged, trusted, server_half): return Record(flagged.smashed, flagged.labels + 10)
"""


def attacked():
    records = honest_records()
    return records | {"c0": mislabeled(records["c0"], share=0.5)}


def test_the_examples_find_and_correct_wrong_labels():
    defense = Defense(10, DefenseSettings(**PLUGINS, detector_options={"factor": 6}))
    healing = defense.heal(attacked(), trained_model().server)
    assert [name for name, verdict in healing.verdicts.items() if verdict.outcome != "kept"] == ["c0"]
    assert healing.verdicts["c0"].reason.startswith("HighLoss flagged")
    assert len(set(healing.verdicts["c0"].flagged) & set(range(75))) > 65
    counts = (
        record.labels.bincount(minlength=10) for record in (healing.records["c0"], honest_records()["c0"])
    )
    assert (next(counts) - next(counts)).abs().sum() < 25 and "teachers.vanilla" not in healing.metrics


def test_a_plug_ins_state_survives_a_resume(control, tmp_path):
    def crash(order, reply):
        if order.round == 3:
            raise KeyboardInterrupt
        return reply

    settings = {
        "clients": 4,
        "rounds": 3,
        "samples-per-round": 64,
        "evaluation-interval": 9,
        "defense": PLUGINS,
    }
    with pytest.raises(KeyboardInterrupt):
        run_locally(control, tmp_path / "cut", settings, LocalGrid(tamper=crash))
    simulate(LocalGrid(), RunFolder.open(tmp_path / "cut"), control)
    run_locally(control, tmp_path / "whole", settings)
    cut, whole = (
        Checkpoints(tmp_path / name).latest()[0]["strategy"]["history"]["plugins"]
        for name in ("cut", "whole")
    )
    assert cut == whole and len(whole["detector"]["running"]) == 4


@pytest.mark.parametrize(
    ("role", "name", "words"),
    [
        ("detector", "Stranger", "does not for 'nobody'"),
        ("detector", "Indices", "one bool for each"),
        ("detector", "Crashing", "Crashing failed: ZeroDivisionError"),
        ("detector", "Unstorable", "Give it state_dict"),
        ("detector", "Inflating", "not a subclass of healsplit_flwr.defense.Detector"),
        ("healer", "Inflating", "at most"),
        ("healer", "Inventing", "labels from 0 to 9"),
    ],
)
def test_a_faulty_plug_in_is_named(tmp_path, role, name, words):
    (tmp_path / "faulty.py").write_text(FAULTY)
    with pytest.raises(HealSplitError, match=words):
        Defense(10, DefenseSettings(**{role: f"{tmp_path}/faulty.py:{name}"})).heal(
            attacked(), trained_model().server
        )


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"defense.detector": "loss"}, "expected tas or file.py:Class"),
        (
            {"defense.detector": PLUGINS["detector"], "defense.detector-options.facter": 2},
            "Did you mean 'factor'",
        ),
        ({"defense.healer-options.x": 2}, "for a healer of your own"),
        ({"defense.healer": PLUGINS["healer"], "strategy": "healsplit-drop"}, "takes no defense.healer"),
    ],
)
def test_a_wrong_name_or_option_is_refused_before_the_run(settings, words):
    with pytest.raises(HealSplitError, match=words):
        check_names(load_settings(settings))
