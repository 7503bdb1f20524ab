"""Held-out samples are judged as well as the others, and teach nothing."""

import pytest
import torch
from torch import nn

from healsplit_flwr.defense.labels import opinions
from healsplit_flwr.defense.labels.memory import LabelMemory
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Record

CLASSES, TAUGHT = 4, 150


def site(seed, errors, width=12):
    """A record, and which of its labels are wrong."""
    rng = generator(seed)
    truth, wrong = torch.randint(CLASSES, (250,), generator=rng), torch.rand(250, generator=rng) < errors
    features = torch.randn(250, width, generator=rng) + 4 * torch.eye(CLASSES, width)[truth]
    return Record(features, (truth + wrong) % CLASSES), wrong


def judged(records, held_out):
    taught = {name: record.take(torch.arange(TAUGHT)) for name, record in records.items()}
    sites = LabelMemory().site_samples(taught, held_out, seed=0)
    return opinions.form_opinions(sites, nn.Identity(), CLASSES, deep=False, seed=0)


@pytest.mark.parametrize("room", [opinions.MOST_VALUES, 15_000], ids=["at once", "in turns"])
def test_their_errors_are_found_and_no_label_of_theirs_moves_another_opinion(monkeypatch, room):
    monkeypatch.setattr(opinions, "MOST_VALUES", room)
    made = {
        name: site(seed, errors) for seed, (name, errors) in enumerate({"a": 0, "b": 0.3, "c": 0}.items())
    }
    records = {name: record for name, (record, _) in made.items()}
    held_out = {name: records[name].take(torch.arange(TAUGHT, 250)) for name in "bc"}
    alone, both = judged(records, {}), judged(records, held_out)
    for name in "bc":
        assert ((both.by_site[name][:, 0] < 0.5) != made[name][1])[TAUGHT:].sum() <= 3

    spoiled = Record(held_out["c"].smashed * 100, torch.zeros(100, dtype=torch.int64))
    hostile = judged(records, held_out | {"c": spoiled})
    assert torch.equal(hostile.by_site["b"], both.by_site["b"])
    assert hostile.estimate.model.rates == alone.estimate.model.rates
    assert all(torch.equal(hostile.by_site[name][:TAUGHT], alone.by_site[name]) for name in records)
