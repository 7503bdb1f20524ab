import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn import functional

from healsplit_flwr.config import TrainingSettings
from healsplit_flwr.split.linear import solve_head
from healsplit_flwr.split.refit import RefitSamples, Refitter
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Record


def test_the_refit_keeps_the_class_mix():
    rare = Record(torch.zeros(40_000, 1), (torch.arange(40_000) < 4000).long())
    assert refitted_bias(RefitSamples.whole(rare)).softmax(0)[1] == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize(("undrawn", "share"), [(1, 0.5), (3, 0.75), (1e9, 0.8)])
def test_a_site_that_holds_more_than_it_sent_counts_in_the_class_mix_within_a_bound(undrawn, share):
    zeros, ones = (Record(torch.zeros(20_000, 1), torch.full((20_000,), label)) for label in (0, 1))
    found = refitted_bias(RefitSamples.whole(zeros), RefitSamples.whole(ones, undrawn))
    assert found.softmax(0)[1] == pytest.approx(share, abs=0.04)


def solved(record):
    half = nn.Sequential(nn.LayerNorm(30, elementwise_affine=False), nn.Linear(30, 3))
    half.load_state_dict(solve_head(half, record, torch.ones(len(record)), torch.arange(len(record))))
    return half


def test_the_solved_head_is_scikit_learns_at_some_penalty():
    labels = torch.arange(300) % 3
    smashed = torch.randn(300, 30, generator=generator(0)) + 2 * torch.eye(3, 30)[labels]
    found, inputs = solved(Record(smashed, labels))(smashed).softmax(1), functional.layer_norm(smashed, (30,))
    fits = (
        LogisticRegression(C=1 / 30 / penalty, tol=1e-7).fit(inputs, labels).predict_proba(inputs)
        for penalty in (10, 3, 1, 0.3, 0.1, 0.03, 0.01)
    )
    assert min(abs(fit - found.detach().numpy()).max() for fit in fits) < 0.01


def test_the_solved_head_does_not_learn_noise_by_heart():
    smashed = torch.randn(120, 30, generator=generator(0))
    assert solved(Record(smashed, torch.arange(120) % 3))(smashed).softmax(1).amax(1).mean() < 0.45


def test_a_solution_is_kept_while_only_the_order_and_a_few_percent_of_weight_change():
    record = Record(torch.randn(120, 30, generator=generator(0)), torch.arange(120) % 3)
    refitter, (first, second) = Refitter(solved(record)), torch.arange(120).chunk(2)
    solution = refitter.solved([RefitSamples(record, first, 60), RefitSamples(record, second, 60)])
    for weight, same in ((58, True), (40, False)):
        parts = [RefitSamples(record, first.flip(0), weight), RefitSamples(record, second, 60)]
        assert (refitter.solved(parts) is solution) == same


def refitted_bias(*shares):
    half = nn.Linear(1, 2)
    start = {"weight": torch.zeros(2, 1), "bias": torch.zeros(2)}
    return Refitter(half)(
        start, shares, settings=TrainingSettings(optimizer="sgd", learning_rate=0.4), seed=0
    )["bias"]


def test_one_step_worked_on_paper():
    # 128 samples make one step. Its gradient is (-1/2, 1/2), at a quarter of the learning rate.
    record = Record(torch.zeros(256, 1), (torch.arange(256) >= 128).long())
    assert refitted_bias(RefitSamples(record, torch.arange(128), 128)).tolist() == pytest.approx(
        [0.05, -0.05]
    )


def test_a_flood_counts_by_its_weight_and_not_by_its_samples():
    zeros, ones = (
        Record(torch.zeros(size, 1), torch.full((size,), label)) for label, size in enumerate([2000, 20_000])
    )
    assert refitted_bias(RefitSamples.whole(zeros), RefitSamples(ones, torch.arange(20_000), 1))[0] > 1


def test_too_few_samples_for_a_step_change_nothing():
    assert not refitted_bias(RefitSamples.whole(Record(torch.zeros(100, 1), torch.zeros(100).long()))).any()
