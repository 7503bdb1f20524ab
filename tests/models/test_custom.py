import pytest
import torch

from healsplit_flwr.config import TrainingSettings
from healsplit_flwr.config.groups import ModelSettings
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models import build_halves
from healsplit_flwr.split.learner import Replica

CLIENT = "nn.Sequential(nn.Flatten(), nn.LazyLinear(8))"


def test_the_documented_example_has_a_flat_cut_as_a_file_or_a_module(snippets, task, tmp_path, monkeypatch):
    (tmp_path / "documented_model.py").write_text(snippets[0])
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for reference in ("documented_model.py:halves", "documented_model:halves"):
        assert build_halves(ModelSettings(model=reference), task, seed=0).cut_shape == (64,)


@pytest.mark.parametrize(
    ("arguments", "classes"), [("", "3"), ("classes", "classes"), ("**k", "k['classes']")]
)
def test_the_function_gets_the_arguments_it_declares(own_model, task, arguments, classes):
    settings = own_model(f"def halves({arguments}): return {CLIENT}, nn.Linear(8, {classes})")
    assert build_halves(settings, task, seed=0).cut_shape == (8,)


def test_lazy_layers_are_seeded_even_if_the_import_draws_numbers(own_model, task):
    settings = own_model(f"torch.rand(5)\ndef halves(): return {CLIENT}, nn.Linear(8, 3)")
    first, second = (build_halves(settings, task, seed=0) for _ in range(2))
    assert torch.equal(first.client[1].weight, second.client[1].weight)


def test_an_in_place_server_half_leaves_the_smashed_data_alone(own_model, task):
    settings = own_model(f"def halves(): return {CLIENT}, nn.Sequential(nn.ReLU(True), nn.Linear(8, 3))")
    smashed = torch.full((2, 8), -1.0, requires_grad=True)
    build_halves(settings, task, seed=0).server(smashed)
    assert (smashed == -1).all()


def test_a_layer_frozen_in_eval_mode_stays_so(own_model, task):
    server = "nn.Sequential(nn.BatchNorm1d(8).eval(), nn.Linear(8, 3))"
    halves = build_halves(own_model(f"def halves(): return {CLIENT}, {server}"), task, seed=0)
    Replica(halves.server, TrainingSettings(), seed=0).train_on(torch.ones(4, 8), torch.zeros(4).long())
    assert [layer.training for layer in halves.server] == [False, True]
    assert not halves.server[0].running_mean.any()


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (
            f"{CLIENT}, nn.Linear(9, 3)",
            r"server half .* does not fit the client half's output of shape \(8,\)",
        ),
        ("nn.Conv2d(1, 8, 3), nn.Linear(8, 3)", r"client half .* does not fit images of shape \(3, 28, 28\)"),
        (f"{CLIENT}, nn.Linear(8, 10)", r"shape \(10,\) per sample, but the data has 3 classes"),
        (f"{CLIENT}, nn.Linear(8, 3).requires_grad_(False)", "server half .* is all frozen"),
        (f"{CLIENT}, nn.GRU(8, 3)", "server half .* returns a tuple"),
        ("nn.Flatten(0), nn.LazyLinear(3)", "one row per sample"),
        ("nn.Flatten(), nn.LazyLinear(3)", "client half .* has no parameters"),
        (f"nn.Sequential({CLIENT}, nn.Linear(8, 3), tied := nn.Linear(3, 3)), tied", "share parameters"),
        (CLIENT, r"returned \(Sequential\)"),
        ("None", r"returned \(NoneType\)"),
        ("1 / 0", "failed: ZeroDivisionError"),
        ("(", "Cannot import .* SyntaxError"),
    ],
)
def test_halves_that_do_not_fit_are_refused_with_the_cause(own_model, task, returned, message):
    with pytest.raises(HealSplitError, match=message):
        build_halves(own_model(f"def halves(): return {returned}"), task, seed=0)


def test_a_lazy_layer_that_never_runs_is_refused(own_model, task):
    settings = own_model(f"""
        def halves():
            server = nn.Linear(8, 3)
            server.spare = nn.LazyLinear(3)
            return {CLIENT}, server
    """)
    with pytest.raises(HealSplitError, match=r"never uses the lazy layer that holds 'spare\.weight'"):
        build_halves(settings, task, seed=0)
