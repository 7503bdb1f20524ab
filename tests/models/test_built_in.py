import re
from dataclasses import replace

import pytest
import torch
from sklearn.datasets import load_wine
from torch import nn

from healsplit_flwr.config import load_settings
from healsplit_flwr.config.groups import ModelSettings
from healsplit_flwr.coordinator.model import prepare_model
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.defense.screening.corruption import loud
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models import MODELS, build_halves
from healsplit_flwr.split.loop import train_locally

CUTS = [(name, cut) for name, model in MODELS.items() if model.convolves for cut in model.cuts]


@pytest.mark.parametrize(("name", "cut"), CUTS)
def test_every_cut_has_the_documented_shape(name, cut, task, manual):
    before = "" if cut == MODELS[name].cuts[0] else ".+"
    row = re.search(rf"\| `{name}` \| {before}`{cut}` (\d+)/(\d+)/(\d+)", manual)
    width, small, large = map(int, row.groups())
    variants = [(1, 28, 0, (width, small, small)), (3, 224, 3, (3, large, large))]
    if name != "resnet152":  # Slow even without weights, and built by the same code as resnet18.
        variants += [(3, 28, 5, (5, small, small)), (1, 224, 0, (width, large, large))]
    for channels, size, bottleneck, expected in variants:
        settings = ModelSettings(model=name, cut=cut, bottleneck=bottleneck)
        with torch.device("meta"):
            halves = build_halves(settings, replace(task, channels=channels, size=size), seed=0)
        assert halves.cut_shape == expected


@pytest.mark.parametrize(("name", "side"), [("cnn", 32), ("resnet18", 17), ("vgg16", 33)])
def test_an_odd_image_size_fits(name, side, task):
    with torch.device("meta"):
        halves = build_halves(ModelSettings(model=name), replace(task, size=65), seed=0)
    assert halves.cut_shape == (3, side, side)


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"linear", "tabular"}))
def test_a_single_small_image_trains_both_halves(name, task):
    halves = build_halves(ModelSettings(model=name), task, seed=0)
    image = torch.randn(1, 3, 28, 28, generator=torch.Generator().manual_seed(0))
    nn.functional.cross_entropy(halves.server(halves.client(image)), torch.tensor([1])).backward()
    for half in (halves.client, halves.server):
        assert all(parameter.grad.isfinite().all() for parameter in half.parameters())
        assert next(half.parameters()).grad.any()


def test_the_seed_alone_decides_the_weights(task):
    def weights(seed):
        halves = build_halves(ModelSettings(), task, seed)
        return torch.cat([p.flatten() for half in (halves.client, halves.server) for p in half.parameters()])

    first = weights(0)
    torch.rand(1)
    stream = torch.get_rng_state()
    assert torch.equal(weights(0), first)
    assert not torch.equal(weights(1), first)
    assert torch.equal(torch.get_rng_state(), stream)


def test_probing_leaves_batch_norm_fresh_and_training(task):
    norm = build_halves(ModelSettings(), task, seed=0).client.block1[2]
    assert norm.training
    assert not norm.running_mean.any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"model": "resnet-18"}, "Did you mean 'resnet18'"), ({"cut": "block3"}, "Choices: block1, block2")],
)
def test_an_unknown_name_gets_the_choices(settings, message, task):
    with pytest.raises(HealSplitError, match=message):
        build_halves(ModelSettings(**settings), task, seed=0)


def test_the_table_model_becomes_sure_of_clear_classes_in_a_small_tables_few_steps(tmp_path):
    load_wine(as_frame=True).frame.rename(columns={"target": "label"}).to_csv(
        tmp_path / "wine.csv", index=False
    )
    settings = load_settings({"dataset": "table", "data-dir": str(tmp_path / "wine.csv"), "clients": 3})
    start = prepare_model(settings)
    data, halves = (
        load_dataset(settings.for_clients()).for_task(start.task),
        (start.halves.client, start.halves.server),
    )
    trained = train_locally(*halves, data.subset(data.train), settings, steps=40, seed=0)
    for half, weights in zip(halves, trained, strict=True):
        half.eval().load_state_dict(weights)
    rows, labels = data.subset(data.test).batch(torch.arange(len(data.test)))
    assert torch.nn.functional.cross_entropy(halves[1](halves[0](rows)), labels) < 0.15


def test_no_sound_row_passes_for_loud_noise_beside_average_ones(tmp_path):
    load_wine(as_frame=True).frame.rename(columns={"target": "label"}).to_csv(
        tmp_path / "wine.csv", index=False
    )
    start = prepare_model(
        load_settings({"dataset": "table", "data-dir": str(tmp_path / "wine.csv"), "clients": 3})
    )
    terms = start.halves.client[-1]
    torch.nn.init.constant_(terms.gates, 0.5)
    rows = torch.zeros(32, len(terms.gates))
    rows[0, :13] = 1.5
    assert not loud(terms(rows)).any() and loud(terms(rows) - terms.carrier)[0]
