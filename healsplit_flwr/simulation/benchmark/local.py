"""Measurements in this process: plain PyTorch, and detection alone."""

import time

import torch
from torch import nn

from healsplit_flwr.config import Settings
from healsplit_flwr.coordinator.model import fitted_to_model, prepare_model
from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.defense import Defense
from healsplit_flwr.models import Halves
from healsplit_flwr.split.loop import train_locally
from healsplit_flwr.split.loss import task_loss
from healsplit_flwr.support.compute import cores, find_device, place
from healsplit_flwr.support.seeds import generator
from healsplit_flwr.types import Record

_WARM_UP_STEPS = 5
_TRIAL_STEPS = 20


def plain_speed(settings: Settings, *, steps: int) -> float:
    """Samples per second of an ordinary loop on the unsplit model, on one core or all if that is faster."""
    (halves, data), device = _model_and_data(settings), find_device(settings.device)
    samples = data.subset(data.train)
    model, rng = nn.Sequential(halves.client, halves.server).to(device).train(), generator("plain")
    optimizer = (
        torch.optim.Adam(model.parameters(), lr=settings.learning_rate, fused=True)
        if settings.optimizer == "adam"
        else torch.optim.SGD(model.parameters(), lr=settings.learning_rate, momentum=0.9)
    )

    def speed(threads: int, count: int) -> float:
        torch.set_num_threads(threads)
        order = torch.randint(len(samples), (count, settings.batch_size), generator=rng)
        started = time.perf_counter()
        for rows in order:
            images, labels = samples.batch(rows)
            with torch.autocast(device, torch.bfloat16, enabled=settings.mixed_precision):
                loss = task_loss(model(images.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()  # Waits for a GPU.
        return order.numel() / (time.perf_counter() - started)

    speed(cores(), _WARM_UP_STEPS)
    return speed(max({1, cores()}, key=lambda threads: speed(threads, _TRIAL_STEPS)), steps)


def detection_seconds(settings: Settings, sizes: list[int], *, repeats: int) -> dict[int, list[float]]:
    """Time detection on rounds of each size, in which each attacker shifts 30% of its labels.

    That is the dearest case: a suspect whose samples are mostly poison is not searched in full.
    """
    torch.set_num_threads(1)
    halves, data = _model_and_data(settings)
    samples = data.subset(data.train)
    weights = train_locally(halves.client, halves.server, samples, settings, steps=100, seed=settings.seed)
    for half, trained in zip((halves.client, halves.server), weights, strict=True):
        half.eval().requires_grad_(False).load_state_dict(trained)
    rows = torch.randperm(max(sizes), generator=generator("detection")) % len(samples)
    parts = [(halves.client(images), labels) for images, labels in map(samples.batch, rows.split(256))]
    everything = Record(*(torch.cat(column).contiguous() for column in zip(*parts, strict=True)))

    seconds: dict[int, list[float]] = {size: [] for size in sizes}
    classes, server = len(data.task.classes), place(halves.server, find_device(settings.device))
    for size in sizes * repeats:
        records = {
            str(n): everything.take(r) for n, r in enumerate(torch.arange(size).chunk(settings.clients))
        }
        for record in list(records.values())[: settings.attackers_among(settings.clients)]:
            record.labels[: int(0.3 * len(record))].add_(1).remainder_(classes)
        healing = Defense(classes, settings.defense).heal(records, server, substitute=False)
        seconds[size].append(healing.metrics["seconds.detection"])
    return seconds


def _model_and_data(settings: Settings) -> tuple[Halves, Dataset]:
    start = prepare_model(fitted_to_model(settings))
    return start.halves, load_dataset(start.settings).for_task(start.task)
