import json
import re
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from healsplit_flwr.config import load_settings
from healsplit_flwr.coordinator.plan import check_names
from healsplit_flwr.errors import HealSplitError
from tests.helpers.local import run_locally

ROOT = Path(__file__).parents[2]
FLOWER = "flwr.serverapp.strategy:"
SETTINGS = {"clients": 4, "rounds": 2, "samples-per-round": 64, "attack": "none", "evaluation-interval": 9}
COUNTING = """
import json
from flwr.serverapp.strategy import FedAvg

class Counting(FedAvg):
    def __init__(self, diary, **options):
        super().__init__(**options)
        self.diary = diary

    def aggregate_train(self, server_round, replies):
        halves = sorted({name.split(".")[0] for name in replies[0].content["arrays"]})
        with open(self.diary, "a") as file:
            print(json.dumps([server_round, len(replies), halves]), file=file)
        return super().aggregate_train(server_round, replies)

class Idle(FedAvg):
    def aggregate_train(self, server_round, replies):
        return None, None

class Broken(FedAvg):
    def aggregate_train(self, server_round, replies):
        return 1 / 0
"""


def weights(folder):
    return load_file(folder.path / "model.safetensors")


@pytest.fixture
def plugins(tmp_path):
    (tmp_path / "mine.py").write_text(COUNTING)
    return f"{tmp_path}/mine.py:"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("FedMedian", {}),
        ("FedTrimmedAvg", {"beta": 0.25}),
        ("Krum", {}),
        ("MultiKrum", {"num-nodes-to-select": 2}),
        ("Bulyan", {}),
        ("FedAvgM", {"server-momentum": 0.5}),
        ("FedProx", {"proximal-mu": 0.01}),
        ("FedAdam", {"eta": 0.01}),
        ("FedYogi", {}),
        ("FedAdagrad", {"eta": 0.01}),
    ],
)
def test_flowers_strategies_train_a_model_with_batchnorm(control, tmp_path, name, options):
    settings = {"strategy": FLOWER + name, "strategy-options": options, "rounds": 4, "samples-per-round": 128}
    folder = run_locally(control, tmp_path, SETTINGS | settings)
    losses, model = [line["train_loss"] for line in folder.lines("metrics.jsonl")], weights(folder)
    assert losses[-1] < 0.8 * losses[0]
    assert all(value.isfinite().all() for value in model.values())
    assert all((value > 0).all() for key, value in model.items() if key.endswith("running_var"))
    assert {value.dtype for key, value in model.items() if key.endswith("tracked")} == {torch.int64}


@pytest.mark.parametrize(("theirs", "ours"), [("FedAvg", "fedavg"), ("FedMedian", "median")])
def test_a_plugin_governs_both_halves_like_the_built_in_rule(control, tmp_path, theirs, ours):
    settings = SETTINGS | {"rounds": 1, "partition": "dirichlet", "samples-per-round": 900}
    runs = [
        run_locally(control, tmp_path / name[-3:] / str(n), settings | {"strategy": name})
        for n, name in enumerate([FLOWER + theirs, ours])
    ]
    torch.testing.assert_close(*map(weights, runs))


def test_fedprox_holds_both_halves_back(control, tmp_path):
    def after(name, **settings):
        return weights(
            run_locally(
                control, tmp_path / name, SETTINGS | {"rounds": 1, "samples-per-round": 256} | settings
            )
        )

    start, free = after("start", **{"learning-rate": 1e-12}), after("free", strategy="fedavg")
    held = after("held", strategy=FLOWER + "FedProx", **{"strategy-options.proximal-mu": 1000})
    for key in ("client.bottleneck.weight", "server.head.1.weight"):
        assert (held[key] - start[key]).norm() < (free[key] - start[key]).norm() / 2


def test_krum_reports_whom_it_kept(control, tmp_path):
    settings = {
        "strategy": FLOWER + "Krum",
        "strategy-options.num-malicious-nodes": 1,
        "clients": 5,
        "attack": "wp",
    }
    folder = run_locally(control, tmp_path, SETTINGS | settings)
    assert [line["attacker"] for line in folder.lines("verdicts.jsonl") if line["outcome"] == "kept"] == [
        False
    ] * 2


@pytest.mark.parametrize(
    ("aggregation", "parts"), [("joint", [["client", "server"]]), ("per-half", [["client"], ["server"]])]
)
def test_a_file_elsewhere_is_called_every_round_and_does_its_own_sampling(
    control, tmp_path, plugins, aggregation, parts
):
    options = {"diary": str(tmp_path / "diary"), "fraction-train": 0.75}
    settings = {"strategy": plugins + "Counting", "strategy-options": options, "aggregation": aggregation}
    run_locally(control, tmp_path / "run", SETTINGS | settings)
    calls = [json.loads(line) for line in (tmp_path / "diary").read_text().splitlines()]
    assert calls == [[number, 3, halves] for number in (1, 2) for halves in parts]


@pytest.mark.parametrize(
    ("name", "message"), [("Idle", "returned no model"), ("Broken", "aggregate_train: ZeroDivision")]
)
def test_a_plugin_that_trains_nothing_ends_the_run(control, tmp_path, plugins, name, message):
    with pytest.raises(HealSplitError, match=message):
        run_locally(control, tmp_path / "run", SETTINGS | {"strategy": plugins + name})


@pytest.mark.parametrize(
    ("strategy", "options", "message"),
    [
        (FLOWER + "Bulyan", {"num-malicious-nodes": 2}, "11 clients, and a round has 10"),
        (FLOWER + "Krum", {"num-malicious-nodes": 4}, "11 clients"),
        (FLOWER + "FedTrimmedAvg", {"beta": 0.5}, "must be in the range"),
        (FLOWER + "FedAvg", {"min-available-nodes": 11}, "ask for 11"),
        (FLOWER + "FedAvg", {"fraction-train": 0.0}, "fraction-train is 0"),
        (FLOWER + "FedProx", {"proximal-nu": 1}, "Did you mean 'proximal_mu'"),
        (FLOWER + "FedAvgg", {}, "Did you mean 'FedAvg'"),
        ("flwr.server.strategy:FedAvg", {}, "legacy interface.*aggregate_train"),
        ("collections:OrderedDict", {}, "is not a flwr"),
        ("absent.py:Mine", {}, "Cannot import"),
        ("bulyan", {"attackers": 2}, "attackers = 1 at most"),
        ("healsplit", {"rho": 0.5}, "defense"),
    ],
)
def test_a_strategy_that_cannot_work_is_refused_before_the_run(strategy, options, message):
    with pytest.raises(HealSplitError, match=message):
        check_names(load_settings({"strategy": strategy, "strategy-options": options}))


def test_the_examples_work_together_and_the_docs_show_them_whole(control, tmp_path):
    settings = {"strategy": f"{ROOT}/examples/clipped_mean.py:ClippedMean", "strategy-options.factor": 1.5}
    settings |= {"attack": f"{ROOT}/examples/invert.py:Invert+wp", "attack-options.Invert.share": 0.5}
    settings |= {"clients": 5, "rounds": 4, "samples-per-round": 0}
    clipped = run_locally(control, tmp_path / "clipped", SETTINGS | settings)
    assert clipped.summary()["accuracy"] > 0.85
    assert {line["poisoned"] for line in clipped.lines("verdicts.jsonl")} == {0, 360}
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)
    sources = [path.read_text() for path in (ROOT / "examples").glob("*.py")]
    assert len(snippets) == 3 and all(
        any(source.endswith(snippet) for source in sources) for snippet in snippets
    )
