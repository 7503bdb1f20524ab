"""From settings to a decoded and split data set."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from healsplit_flwr.config.groups import Columns, DataSettings
from healsplit_flwr.config.settings import is_own_data
from healsplit_flwr.data.cache import fingerprint
from healsplit_flwr.data.corrections import corrected
from healsplit_flwr.data.dataset import NO_CLASS, UNKNOWN, Dataset
from healsplit_flwr.data.identity import Identity, draws, exact_keys, identify, mixed, of_texts, split_keys
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.leaks import group_warnings, label_warnings, repeat_warnings
from healsplit_flwr.data.naming import renamed, require_sites
from healsplit_flwr.data.readers.decoding import decode
from healsplit_flwr.data.readers.rows import roles_of
from healsplit_flwr.data.registry import find_source, read_catalog
from healsplit_flwr.data.source import Catalog, Loaded, Packed, Unreadable, first_few
from healsplit_flwr.data.splits import hold_out, hold_out_by_key, number_groups
from healsplit_flwr.data.tasks import class_ids, describe_task
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.support.cache import cache_root
from healsplit_flwr.support.plugins import is_reference

_LISTED = 20
_UNIQUE = ("image", "text")
"""Two equal samples of these kinds are copies. A table's rows may repeat by nature."""


def load_dataset(settings: DataSettings, progress: bool = False) -> Dataset:
    """Load and split a data set. Repeated calls in a process look only at the top of data-dir."""
    if not (slot := _slot_for(settings, separately=False)):
        dataset = assemble(read_catalog(settings, progress), settings, progress)
        _require_readable(dataset, settings.skip_unreadable)
        slot.append(dataset)
    return slot[0]


def load_separately(settings: DataSettings) -> Dataset:
    """As a site needs it for its sums: a sample decides nothing of how any other is read or split.

    Whatever `classes` the coordinator names, the others are left out without an error, as unreadable samples
    are. The data is thus the same whether or not one patient is in it, but for that patient.
    """
    settings = settings.only(DataSettings, split_by="identity", reading="current")
    if (source := find_source(settings.dataset)).kind == "tensor":
        raise HealSplitError("Under release = sums, the data must be images, texts or a table.")
    if source.kind == "image" and roles_of(settings.columns)["group"] != Columns().group:
        raise HealSplitError(
            f"columns.group does not apply to the data set {settings.dataset}, so its patients would not be "
            "protected. List the images in a manifest, name that column group, and remove columns.group."
        )
    if not _splits_by_identity(settings):
        return load_dataset(settings)  # A benchmark, which is public.
    if slot := _slot_for(settings, separately=True):
        return slot[0]
    assert source.read_separately
    catalog = renamed(source.read_separately(settings, False), settings.labels)
    task = describe_task(settings, catalog)
    values, causes, doubts = decode(catalog, task, False)
    readable = np.delete(np.arange(len(catalog.labels)), list(causes))
    identity = identify(catalog, readable, has_ids=bool(settings.columns.id) and task.kind != "image")
    assert identity

    def column(cells: Sequence[str]) -> np.ndarray:
        return np.array(cells or [""] * len(catalog.labels), object)[readable]

    ids = {name: number for number, name in enumerate(task.classes)}
    labels = np.array([ids.get(name, NO_CLASS) for name in column(catalog.labels)], np.int64)
    keys = exact_keys(identity, values, readable)
    lots = draws(split_keys(identity, keys, by_content=task.kind in _UNIQUE), "test")
    sides = np.where(lots < settings.test_ratio, "test", "train")
    sides = np.where(column(catalog.splits) == "", sides, column(catalog.splits))
    train, validation, test = (
        np.flatnonzero((sides == side) & (labels != NO_CLASS)) for side in ("train", "validation", "test")
    )
    notes = [*catalog.warnings, *doubts]
    if strangers := sorted({*catalog.labels} - ids.keys()):
        notes.append(f"Left out, as none of the run's classes: the labels {first_few(map(repr, strangers))}.")
    splits, sites, skipped = (
        (train, validation, test),
        column(catalog.sites).astype(str),
        _locate(catalog, causes),
    )
    names = column(catalog.names).tolist() if catalog.names else ()
    dataset = Dataset(
        task, values, labels, *splits, sites, skipped, names, None, tuple(notes), identity, keys
    )
    dataset = _with_names(dataset, catalog, readable, settings)
    if settings.corrections:
        dataset = corrected(dataset, Path(settings.corrections), lambda: None, test_too=settings.correct_test)
    slot.append(dataset)
    return dataset


def patients(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Number these samples' groups from 0. A sample that has none is a group of its own."""
    named = dataset.identity.groups[rows] if dataset.identity else np.zeros(len(rows), np.uint64)
    pairs = np.stack([named, np.where(named, 0, rows).astype(np.uint64)], 1)
    return np.unique(pairs, axis=0, return_inverse=True)[1].reshape(-1)


def forget_datasets() -> None:
    """Make the next call read every file again, as it must when a program starts another run."""
    _slot.cache_clear()


def _slot_for(settings: DataSettings, *, separately: bool) -> list[Dataset]:
    data_dir = str(Path(settings.data_dir).expanduser().absolute()) if settings.data_dir else ""
    return _slot(settings.only(DataSettings, data_dir=data_dir), cache_root(), _edits(settings), separately)


@lru_cache(maxsize=4)
def _slot(settings: DataSettings, cache: Path, edits: str, separately: bool) -> list[Dataset]:
    """A place for the loaded data set. Caching the loader itself would make `progress` part of the key."""
    return []


def assemble(catalog: Catalog, settings: DataSettings, progress: bool) -> Dataset:
    """Decode and split a catalog's samples, leaving out the unreadable ones."""
    require_sites(catalog, settings.labels)
    task = describe_task(settings, catalog)
    labels = class_ids(catalog, task)
    values, causes, doubts = decode(catalog, task, progress)
    count = len(labels)
    readable = np.delete(np.arange(count), list(causes))
    labels, sites = labels[readable], np.array(catalog.sites or [""] * count)[readable]
    has_ids = task.kind in ("table", "text") and bool(settings.columns.id)
    identity, keys, order = identify(catalog, readable, has_ids=has_ids), None, np.arange(len(labels))
    if identity and _splits_by_identity(settings):
        keys = of_texts(catalog.names)[readable] if has_ids else mixed(identity.contents, identity.copies)
        order = np.lexsort((identity.places, identity.labels, keys))
        hold = hold_out_by_key
        by_content = task.kind in _UNIQUE and not has_ids and _are_varied(identity.contents, labels)
        groups = split_keys(identity, keys, by_content=by_content)
    else:
        hold, groups = hold_out, number_groups(catalog.groups, count)[readable]
    train, validation, test = _split(catalog, readable, order, labels, groups, settings, hold)
    names, ids = [catalog.names[index] for index in readable.tolist()] if catalog.names else (), {"": UNKNOWN}
    ids |= {name: number for number, name in enumerate(task.classes)}
    true = (
        np.array([ids.get(n, NO_CLASS) for n in catalog.true_labels])[readable]
        if any(catalog.true_labels)
        else None
    )
    notes = [*catalog.warnings, *doubts, *group_warnings(catalog.groups), *label_warnings(task.classes)]
    if identity and task.kind != "image":
        notes += repeat_warnings(identity.contents, kind_of(task).noun)
    dataset = Dataset(
        task,
        values,
        labels,
        train,
        validation,
        test,
        sites,
        _locate(catalog, causes),
        names,
        true,
        tuple(notes),
        identity,
        keys,
        reading=catalog.reading,
    )
    dataset = _with_names(dataset, catalog, readable, settings)
    if not settings.corrections:
        return dataset
    audited = partial(_with_every_column, settings, readable)
    # After the split, so that a corrected run is tested on the same samples.
    return corrected(dataset, Path(settings.corrections), audited, test_too=settings.correct_test)


def _are_varied(contents: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Whether each sample's class has several contents. If not, only a copy is left to test it on."""
    _, first, places = np.unique(labels, return_index=True, return_inverse=True)
    return np.isin(labels, labels[contents != contents[first][places]])


def _with_names(dataset: Dataset, catalog: Catalog, readable: np.ndarray, settings: DataSettings) -> Dataset:
    written = [catalog.written[index] for index in readable.tolist()] if catalog.written else ()
    return replace(dataset, renames=settings.labels, written=written)


def _with_every_column(settings: DataSettings, readable: np.ndarray) -> Identity | None:
    """A table's rows as an audit knew them, if columns were set aside only afterwards, as it may advise."""
    usual = Columns().model_dump(include={"ignore", "id", "site", "group"})
    columns = settings.columns.model_copy(update=usual)
    if settings.dataset != "table" or columns == settings.columns:
        return None
    try:
        catalog = read_catalog(settings.only(DataSettings, columns=columns))
    except HealSplitError:
        return None
    return identify(catalog, readable, has_ids=False) if len(catalog.labels) == len(readable) else None


def _splits_by_identity(settings: DataSettings) -> bool:
    """Published figures rest on the benchmarks' splits, and a function may vary a sample at every reading."""
    own_files = is_own_data(settings.dataset) and not is_reference(settings.dataset)
    return own_files and settings.split_by == "identity"


def _split(
    catalog: Catalog,
    readable: np.ndarray,
    order: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    settings: DataSettings,
    hold: Callable[..., tuple[np.ndarray, np.ndarray]],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The training, validation and test samples, each in `order`. What the data does not give is drawn."""
    given = np.array(catalog.splits or ["train"] * len(catalog.labels))[readable][order]
    train, validation, test = (order[given == name] for name in ("train", "validation", "test"))
    if "test" not in catalog.splits:
        # Without the seed, so that what one run is tuned on is never what another is tested on.
        train, test = hold(train, labels, groups, settings.test_ratio, "test")
    if not len(validation):
        ratio = settings.validation_ratio
        train, validation = hold(train, labels, groups, ratio, settings.seed, "validation")
    return train, validation, test


def _edits(settings: DataSettings) -> str:
    """A notebook's user marks more corrections, or edits a table or a function, between two runs."""
    named = settings.corrections, settings.data_dir, settings.dataset.rpartition(":")[0]
    paths = [Path(name).expanduser() for name in named if name]
    return fingerprint(file for path in paths for file in (path, *sorted(path.glob("*.*"))))


def _locate(catalog: Catalog, causes: dict[int, str]) -> tuple[Unreadable, ...]:
    if isinstance(catalog.images, Loaded):
        return tuple(catalog.images.skipped)
    if isinstance(catalog.images, Packed):
        return ()
    return tuple(
        Unreadable(catalog.images[index], catalog.lines[index] if catalog.lines else None, cause)
        for index, cause in causes.items()
    )


def _require_readable(dataset: Dataset, skip: bool) -> None:
    bad, good = len(dataset.skipped), len(dataset.labels)
    if good and (skip or not bad):
        return
    listing = [f"  {problem}" for problem in dataset.skipped[:_LISTED]]
    if bad > _LISTED:
        listing.append(f"  and {bad - _LISTED:,} more, which `healsplit check` lists")
    advice = (
        "Repair or remove them, or set skip-unreadable to leave them out."
        if good
        else "Check data-dir and the paths: skip-unreadable would leave nothing."
    )
    if any(problem.cause.endswith(("is not a number", "is not a date")) for problem in dataset.skipped):
        advice += " If a column holds codes, name it in columns.categories."
    raise HealSplitError(
        "\n".join(
            [f"{bad:,} of {bad + good:,} {kind_of(dataset.task).noun} cannot be read:", *listing, advice]
        )
    )
