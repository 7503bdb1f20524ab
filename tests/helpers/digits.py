"""Real digits and a briefly trained model, for tests of the defense on plain tensors."""

from functools import cache

import torch

from healsplit_flwr.config import Settings
from healsplit_flwr.data import load_dataset
from healsplit_flwr.models import build_halves
from healsplit_flwr.split.loop import train_locally
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Record


@cache
def trained_model():
    settings = Settings()
    data = load_dataset(settings)
    halves = build_halves(settings, data.task, seed=0)
    weights = train_locally(
        halves.client, halves.server, data.subset(data.train), settings, steps=250, seed=0
    )
    for half, trained in zip((halves.client, halves.server), weights, strict=True):
        half.eval().load_state_dict(trained)
    return halves


@cache
def smashed_digits(split="train"):
    data = load_dataset(Settings())
    samples = data.subset(getattr(data, split))
    images, labels = samples.batch(torch.randperm(len(samples), generator=generator(split)))
    return Record(trained_model().client(images).detach().contiguous(), labels)


def honest_records(clients=8, size=150):
    digits = smashed_digits()
    return {f"c{number}": digits.take(torch.arange(size) + number * size) for number in range(clients)}


def mislabeled(record, share=1.0):
    labels, count = record.labels.clone(), round(share * len(record))
    labels[:count] = (labels[:count] + 1) % 10
    return Record(record.smashed, labels)


def noisy(record, strength=3.0):
    noise = torch.randn(record.smashed.shape, generator=generator("noise", int(record.labels.sum())))
    return Record(record.smashed + strength * record.smashed.std() * noise, record.labels)
