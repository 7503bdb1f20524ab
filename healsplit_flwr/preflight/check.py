"""`healsplit check`: what a run with these settings would train on and send, and whether it would work."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from healsplit_flwr.aggregation.rules.registry import RULES, build_rule
from healsplit_flwr.config.settings import Settings
from healsplit_flwr.coordinator.model import InitialModel, fitted_to_model, prepare_model
from healsplit_flwr.coordinator.plan import plan_simulation, simulated_noise
from healsplit_flwr.coordinator.reading import describe_reading
from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.partitions import Partition, partition, untrained_classes
from healsplit_flwr.data.source import first_few
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.models.hub.halves import FEATURES, cut_shapes
from healsplit_flwr.preflight.dry_run import dry_run
from healsplit_flwr.preflight.inspection import Inspection, inspect_dataset
from healsplit_flwr.preflight.traffic import round_bytes, training_time
from healsplit_flwr.strategy.sums import require_summable, too_small

_CLASS_ROWS = 100
_CLIENT_ROWS = 20


def show_check(settings: Settings, console: Console) -> bool:
    """Print the report, and return whether a run would work, and could learn every class."""
    warnings: list[str] = []
    problems: list[str] = []
    unlearned: list[str] = []
    with _noting(problems):
        _report(settings, console, warnings, problems, unlearned)
    console.print()
    for warning in warnings:
        _say(console, f"Warning: {warning}", "yellow")
    for problem in [*unlearned, *problems]:
        for line in f"Problem: {problem}".split("\n"):
            _say(console, line, "red")
    otherwise = "A run could not learn every class." if unlearned else "The data and the model are ready."
    _say(console, "A run would be refused." if problems else otherwise, "bold")
    return not (problems or unlearned)


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    """One problem should not hide the next, so each is noted and the report goes on."""
    try:
        yield
    except HealSplitError as error:
        problems.append(str(error))


def _report(
    settings: Settings, console: Console, warnings: list[str], problems: list[str], unlearned: list[str]
) -> None:
    settings = fitted_to_model(settings)
    inspection = inspect_dataset(settings.for_clients(), progress=console.is_terminal)
    dataset = inspection.dataset
    warnings += inspection.warnings
    _show_data(console, settings, dataset)

    sizes = np.empty(0, np.int64)
    with _noting(problems):
        shards = partition(dataset, settings.for_clients())
        classes = dataset.task.classes
        counts = np.array([_class_counts(dataset, shard) for shard in shards.clients])
        _show_clients(console, settings, shards, counts, classes)
        warnings += _partition_warnings(shards.names, counts, classes)
        unlearned += untrained_classes(dataset, shards.clients)
        sizes = counts.sum(1)[counts.any(1)]
        if settings.strategy in RULES:
            invited = settings.participants(len(sizes))
            build_rule(settings.strategy, settings.strategy_options, clients=invited, attackers=0)

    with _noting(problems):
        require_summable(settings)
        start = prepare_model(settings)
        halves = start.halves
        sample_bytes = halves.sample_bytes
        shape = " x ".join(map(str, halves.cut_shape))
        console.print()
        if start.task.layout:
            dataset.for_task(start.task)
            _say(console, f"The model takes {kind_of(start.task).description}.")
        reading = describe_reading(dataset, start)
        warnings += reading.warnings
        for line in reading.listing:
            _say(console, line)
        _say(
            console,
            f"Model {start.settings.model}: the cut is {shape}, {_bytes(sample_bytes)} a sample",
            "bold",
        )
        if start.task.backbone:
            _show_cuts(console, cut_shapes(start.source, start.task), settings.cut or FEATURES)
        if settings.sends_sums:
            if len(sizes):
                noise = simulated_noise(start, dataset, shards.clients)
                _say(console, f"Sites send only sums, at epsilon {settings.privacy.epsilon:g}. {noise.cost}")
                warnings += too_small(noise)
        elif len(sizes):
            sent = np.minimum(sizes, settings.samples_per_round or sizes) * float(settings.local_epochs)
            if start.mode.held:
                once = _bytes(round_bytes(start, int(sizes.sum()), len(sizes))["total"])
                _say(
                    console,
                    f"The client half is frozen: {sizes.sum():,} samples are sent once, {once} in all.",
                )
            else:
                _show_traffic(console, settings.participants(len(sizes)), sent, start)
            with _noting(problems):
                settings.limits.require_round_fits(int(sent.max()), sample_bytes)
        settings.limits.require_batch_fits(settings.batch_size, sample_bytes)
        dry_run(start, sizes.tolist())
        if len(sizes) and start.mode.trains_client:
            _say(console, training_time(start, int(sent.max())))

    with _noting(problems):
        _show_unreadable(console, inspection, settings.skip_unreadable)
    if not problems:
        plan_simulation(settings)


def _show_data(console: Console, settings: Settings, dataset: Dataset) -> None:
    task = dataset.task
    splits = {"training": dataset.train, "validation": dataset.validation, "test": dataset.test}
    counts = {name: _class_counts(dataset, indices) for name, indices in splits.items()}
    kind = kind_of(task)
    images = f"{len(dataset.labels):,} {kind.noun if kind.has_layout else kind.description}"
    _say(console, f"Data set {settings.dataset}: {images} in {len(task.classes):,} classes", "bold")
    table = _table("class", *splits)
    for row in _extremes(counts["training"], _CLASS_ROWS):
        table.add_row(_text(task.classes[row]), *(f"{column[row]:,}" for column in counts.values()))
    table.add_row("all", *(f"{len(indices):,}" for indices in splits.values()), style="bold")
    console.print(table)
    _note_hidden(console, len(task.classes), _CLASS_ROWS, "classes")
    for name in ("test", "validation", "training"):
        if total := counts[name].sum():
            top = counts["training"].argmax()
            answer = f"always answering {task.classes[top]!r} on the {name} samples"
            _say(console, f"Majority-class rate: {counts[name][top] / total:.2%} ({answer})")
            break


def _show_clients(
    console: Console, settings: Settings, shards: Partition, counts: np.ndarray, classes: Sequence[str]
) -> None:
    """`counts` is (clients, classes). It is shown whole where it fits, else by each row's largest classes."""
    names, sizes = shards.names, counts.sum(1)
    spread = f"{sizes.min():,} to {sizes.max():,} samples each, median {np.median(sizes):,.0f}"
    console.print()
    _say(console, f"Partition {settings.partition}: {len(names):,} clients, {spread}", "bold")
    headers = ("client", "samples", *classes)
    cells = (max(names, key=cell_len), f"{sizes.max():,}", *(f"{count:,}" for count in counts.max(0)))
    width = sum(
        max(cell_len(header), cell_len(cell)) + 2 for header, cell in zip(headers, cells, strict=True)
    )
    whole = width <= console.width
    table = _table(*headers) if whole else _table("client", "samples", "classes", "largest classes")
    for row in _extremes(sizes, _CLIENT_ROWS):
        held = counts[row]
        if whole:
            details = [f"{count:,}" for count in held]
        else:
            largest = [label for label in np.argsort(-held, kind="stable")[:3] if held[label]]
            listing = ", ".join(f"{classes[label]}: {held[label]:,}" for label in largest)
            details = [f"{np.count_nonzero(held):,}", listing]
        table.add_row(*map(_text, (names[row], f"{sizes[row]:,}", *details)))
    console.print(table)
    _note_hidden(console, len(names), _CLIENT_ROWS, "clients")
    if len(shards.root):
        _say(console, f"The server keeps {len(shards.root):,} root samples.")


def _partition_warnings(names: Sequence[str], counts: np.ndarray, classes: Sequence[str]) -> Iterator[str]:
    if empty := [names[row] for row in np.flatnonzero(~counts.any(1)).tolist()]:
        yield f"A run leaves out the clients with no samples: {first_few(empty, 10)}."
    lone = np.flatnonzero(np.count_nonzero(counts, axis=0) == 1).tolist()
    if lone and len(names) > 1:
        holders = counts.argmax(0).tolist()
        owners = (f"{classes[label]!r} ({names[holders[label]]})" for label in lone)
        yield (
            f"One client alone holds {first_few(owners, 10)}. "
            "No other client's samples can confirm or contradict such a class's labels."
        )


def _show_cuts(console: Console, shapes: dict[str, tuple[int, ...]], chosen: str) -> None:
    table = _table("cut", "shape", "bytes a sample")
    for name, shape in shapes.items():
        cells = name, " x ".join(map(str, shape)), f"{4 * math.prod(shape):,}"
        table.add_row(*cells, style="bold" if name == chosen else None)
    console.print(table)


def _show_traffic(console: Console, invited: int, sent: np.ndarray, start: InitialModel) -> None:
    """`sent` is the samples that each client with data sends in a round that it is invited to."""
    samples = round(float(sent.mean()) * invited)
    average = " on average" if invited < len(sent) else ""
    _say(console, f"In a round, {invited:,} of {len(sent):,} clients send {samples:,} samples{average}.")
    table = _table("per round", "bytes", "")
    for name, size in round_bytes(start, samples, invited).items():
        table.add_row(name, f"{size:,}", _bytes(size), style="bold" if name == "total" else None)
    console.print(table)


def _show_unreadable(console: Console, inspection: Inspection, skip: bool) -> None:
    if not (bad := len(inspection.unreadable)):
        return
    good, noun = len(inspection.dataset.labels), kind_of(inspection.dataset.task).noun
    console.print()
    _say(console, f"Unreadable or missing {noun}, left out of the figures above: {bad:,}", "bold")
    for image in inspection.unreadable:
        _say(console, f"  {image}")
    if not good:
        raise HealSplitError("No image can be read. Check data-dir and the paths.")
    if not skip:
        raise HealSplitError(
            f"{bad:,} of {bad + good:,} {noun} cannot be read. "
            "Repair or remove them, or set skip-unreadable to leave them out."
        )


def _class_counts(dataset: Dataset, indices: np.ndarray) -> np.ndarray:
    return np.bincount(dataset.labels[indices], minlength=len(dataset.task.classes))


def _extremes(sizes: np.ndarray, limit: int) -> list[int]:
    """Every row in order or, past `limit`, the largest and the smallest."""
    if len(sizes) <= limit:
        return list(range(len(sizes)))
    order = np.argsort(-sizes, kind="stable").tolist()
    return order[: limit // 2] + order[-limit // 2 :]


def _note_hidden(console: Console, rows: int, limit: int, kind: str) -> None:
    if rows > limit:
        _say(console, f"These are the {limit // 2} largest and the {limit // 2} smallest of {rows:,} {kind}.")


def _table(first: str, *others: str) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(_text(first), overflow="fold")
    for header in others:
        table.add_column(_text(header), justify="right", overflow="fold")
    return table


def _bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:,.{unit != 'B':d}f} {unit}"
        size /= 1024
    return f"{size:,.1f} TiB"


def _text(value: str, style: str = "") -> Text:
    """Names come from users' files: neither Rich's markup nor a terminal's escape codes may act."""
    return Text("".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in value), style)


def _say(console: Console, line: str, style: str = "") -> None:
    console.print(_text(line, style), soft_wrap=True)
