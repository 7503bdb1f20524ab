"""Real digits and a briefly trained model, for tests of the defense on plain tensors.

Processors round differently, and training magnifies that until the weights differ by a tenth or more. Each
processor thus tests another model, as another seed would: a bound must hold for any seed, with room to spare.
"""

from functools import cache

import torch

from healsplit_flwr.config import Settings
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.models import build_halves
from healsplit_flwr.split.loop import train_locally
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Record


def trained_model(seed=0):
    return _trained_model(seed)


def smashed_digits(split="train", seed=0):
    """`seed` chooses the model and the order of the samples."""
    return _smashed_digits(split, seed)


def honest_records(clients=8, size=150, seed=0):
    digits = smashed_digits(seed=seed)
    return {f"c{number}": digits.take(torch.arange(size) + number * size) for number in range(clients)}


def mislabeled(record, share=1.0):
    labels, count = record.labels.clone(), round(share * len(record))
    labels[:count] = (labels[:count] + 1) % 10
    return Record(record.smashed, labels)


def noisy(record, strength=3.0):
    noise = torch.randn(record.smashed.shape, generator=generator("noise", int(record.labels.sum())))
    return Record(record.smashed + strength * record.smashed.std() * noise, record.labels)


@cache
def _trained_model(seed):
    settings = Settings()
    data = load_dataset(settings)
    halves = build_halves(settings, data.task, seed=seed)
    weights = train_locally(
        halves.client, halves.server, data.subset(data.train), settings, steps=250, seed=seed
    )
    for half, trained in zip((halves.client, halves.server), weights, strict=True):
        half.eval().load_state_dict(trained)
    return halves


@cache
def _smashed_digits(split, seed):
    data = load_dataset(Settings())
    samples = data.subset(getattr(data, split))
    order = generator(split, seed) if seed else generator(split)
    images, labels = samples.batch(torch.randperm(len(samples), generator=order))
    return Record(trained_model(seed).client(images).detach().contiguous(), labels)
